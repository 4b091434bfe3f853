"""Factors of a formula as expression trees: parsed into JSON data and never executed as code.

A node is one of ``{"column": name}``, ``{"value": constant}``, ``{"of": node, "levels": [...]}``
for a categorical factor, or ``{"call": name, "arguments": [...], "options": {...}, "state":
{...}}``. The state contains a transform's fitted parameters, such as its knots. Saved models store
these keys. If a factor has display names, they are its ``"levels"``, and ``"cell_values"`` contains
the table's value for each.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connectra.design.columns import (
    encode_levels,
    find_column,
    match_level,
    parse_factor,
    parse_variable,
)
from connectra.exceptions import InputError

Node = dict[str, Any]

MAX_DEPTH = 100
MAX_BASIS_SIZE = 100
_QUOTED = re.compile(r"""(`[^`]*`|'[^']*'|"[^"]*")""")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "log10", "log1p", "log2", "sqrt")},
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "USub": np.negative,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "Lt": np.less,
    "LtE": np.less_equal,
}
_FITTED_TRANSFORMS = ("bs", "cc", "cr", "center", "poly", "scale", "standardize")
PERSON_FUNCTIONS = ("within", "between")


def mask_quoted(text: str) -> str:
    """Replace each character of the strings and backticked names in `text` with an underscore."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def check_quoting(text: str, table: pd.DataFrame) -> None:
    """Raise `InputError` if `text` has an unquoted column name that would parse as operators."""
    unquoted = mask_quoted(text).casefold()
    for name in sorted((str(column).strip() for column in table.columns), key=len, reverse=True):
        if name.casefold() not in unquoted or re.fullmatch(r"[\w.]*|\W*", name):
            continue
        if re.search(rf"(?<![\w.]){re.escape(name.casefold())}(?![\w.])", unquoted):
            raise InputError(f'In "{text}", write the column name in backticks: `{name}`.')


def parse_syntax_tree(text: str) -> ast.expr:
    """Parse `text` in Python's syntax, with backticked names and with ``^`` for a power."""
    if "#" in mask_quoted(text):
        raise SyntaxError("unexpected #")
    parts = _QUOTED.split(text.strip())  # unquoted and quoted parts alternate
    parts[::2] = [part.replace("^", "**") for part in parts[::2]]
    parts[1::2] = [f"Q({part[1:-1]!r})" if part[0] == "`" else part for part in parts[1::2]]
    return ast.parse("".join(parts), mode="eval").body


def parse_call(text: str) -> tuple[str, Node]:
    """Parse a factor such as ``log(age)``, and return its normalised name and its tree."""
    try:
        match tree := parse_syntax_tree(text):
            case ast.Call(func=ast.Name(id="C"), args=[argument, *coding], keywords=keywords):
                node = {"of": build_node(argument), **_parse_coding(coding, keywords)}
                tree.keywords = [keyword for keyword in keywords if keyword.arg != "labels"]
            case ast.Call():
                node = build_node(tree)
            case _:
                raise SyntaxError("arithmetic and comparisons must be inside I()")
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        functions = ", ".join(["C", "raw", *_FUNCTIONS, *_FITTED_TRANSFORMS, *PERSON_FUNCTIONS])
        raise InputError(
            f"Cannot compute the term '{text[:200]}': {error.args[0] if error.args else 'too long'}"
            f". The functions are {functions}; a name with punctuation needs backticks."
        ) from None
    if not any(iter_column_names(node)):
        raise InputError(f"The term '{text}' names no column. Remove it from the formula.")
    return re.sub(r"""(?<=.)\bQ\((['"])(.*?)\1\)""", r"`\2`", ast.unparse(tree)), node


def build_node(tree: ast.expr, depth: int = 0) -> Node:
    """Convert a syntax tree to a node. Raise `ValueError` for any unsupported construct."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests more than {MAX_DEPTH} operations")

    def build_call(name: str, *arguments: ast.expr) -> Node:
        return build_call_node(name, [build_node(argument, depth + 1) for argument in arguments])

    match tree:
        case ast.Name() | ast.Attribute():
            return {"column": ast.unparse(tree)}
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))], keywords=[]):
            return {"column": name}
        case ast.Call(func=ast.Name(id="raw"), args=[argument], keywords=[]):
            if "column" in (node := build_node(argument, depth + 1)):
                return node | {"raw": True}
        case ast.Constant(value=int() | float() as value):
            return {"value": value}
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as operator], comparators=[right]):
            node = build_call(type(operator).__name__, left)
            node["arguments"].append({"value": parse_constant(right)})
            return node
        case (
            ast.Compare(left=left, ops=[operator], comparators=[right])
            | ast.BinOp(left=left, op=operator, right=right)
        ) if type(operator).__name__ in _OPERATORS:
            return build_call(type(operator).__name__, left, right)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return build_call("USub", operand)
        case ast.Call(func=function, args=[first, *others], keywords=keywords):
            name = ast.unparse(function).removeprefix("np.")
            is_unary = name in (*_FUNCTIONS, *PERSON_FUNCTIONS) and not others and not keywords
            if name in _FITTED_TRANSFORMS or is_unary:
                node = build_call(name, first)
                node["arguments"] += [{"value": parse_constant(other)} for other in others]
                node["options"] = {str(item.arg): parse_constant(item.value) for item in keywords}
                return node
    raise ValueError(f"'{ast.unparse(tree)}' is not supported")


def build_call_node(name: str, arguments: list[Node]) -> Node:
    """Return the unfitted node of a call of the function or operator `name`."""
    return {"call": name, "arguments": arguments, "options": {}, "state": {}}


def parse_constant(tree: ast.expr) -> Any:
    """Return the value of a literal as JSON data. Raise `ValueError` for anything else."""
    try:
        return json.loads(json.dumps(ast.literal_eval(tree)))
    except (ValueError, TypeError):
        raise ValueError(f"expected a number or quoted text, got {ast.unparse(tree)}") from None


def iter_column_names(node: Node) -> Iterator[str]:
    """Yield the names of the columns that the tree `node` reads."""
    if "column" in node:
        yield node["column"]
    for child in [node["of"]] if "of" in node else node.get("arguments", []):
        yield from iter_column_names(child)


def evaluate_cells(node: Node, table: pd.DataFrame) -> pd.Series:
    """Return a column's unparsed cells, or the values of a single-column numeric tree."""
    if "column" in node:
        return find_column(table, node["column"])
    return pd.Series(_evaluate_vector(node, table), name=next(iter_column_names(node), "value"))


def evaluate_factor(node: Node, table: pd.DataFrame) -> pd.Series:
    """Evaluate a tree as a categorical series of shape (n_rows,)."""
    cells = evaluate_cells(node, table)
    return parse_factor(cells.to_frame(), str(cells.name))


def evaluate_numeric(node: Node, table: pd.DataFrame) -> np.ndarray:
    """Evaluate a tree as an array (n_rows, n_columns). The first call fits the tree's state."""
    if "value" in node:
        return np.full((len(table), 1), float(node["value"]))
    if "column" in node:
        values = parse_variable(table, node["column"], check_codes="raw" not in node)
        if isinstance(values.dtype, pd.CategoricalDtype):
            raise InputError(
                f"Column '{node['column']}' contains text, such as '{values.dropna().iloc[0]}', "
                "where numbers are required."
            )
        return values.to_numpy()[:, None]
    call, arguments, state = node["call"], node["arguments"], node["state"]
    if call in ("Eq", "NotEq"):
        if not state:
            factor = evaluate_factor(arguments[0], table)
            state["level"] = match_level(factor, arguments[1]["value"])
            state["levels"] = list(factor.cat.categories)
        levels = state.get("levels", [state["level"]])
        codes = encode_levels(evaluate_cells(arguments[0], table), levels)
        return ((codes == levels.index(state["level"])) == (call == "Eq")).astype(float)[:, None]
    with np.errstate(all="ignore"):
        if call in PERSON_FUNCTIONS:
            return _split_by_person(node, table)
        if call in _FITTED_TRANSFORMS:
            return _apply_transform(node, _evaluate_vector(arguments[0], table))
        function = (_FUNCTIONS | _OPERATORS)[call]
        return function(*(evaluate_numeric(child, table) for child in arguments)).astype(float)


def compute_person_means(values: np.ndarray, persons: ArrayLike) -> np.ndarray:
    """Return the mean of `values`, (n_rows, k), over the rows of each row's person."""
    return pd.DataFrame(values).groupby(np.asarray(persons)).transform("mean").to_numpy(float)


def _split_by_person(node: Node, table: pd.DataFrame) -> np.ndarray:
    call, persons = node["call"], node["state"].get("persons", [])
    column = next(iter_column_names(node), "")
    if len(persons) != len(table):
        raise InputError(
            f"{call}({column}) is defined only in a formula of regress, for the scans that it "
            f"analyses: it needs each person's mean of '{column}'. To predict, add that mean and "
            "the deviation from it to the table as columns, and fit the model on those."
        )
    values = evaluate_numeric(node["arguments"][0], table)
    means = compute_person_means(values, persons)
    if np.isfinite(values).all() and np.abs(values - means).max() <= 1e-12 * np.abs(values).max():
        raise InputError(
            f"{call}() needs a variable that varies within persons, but '{column}' is constant "
            f"over each person's scans. Remove {call}() from the formula."
        )
    return values - means if call == "within" else means


def _evaluate_vector(node: Node, table: pd.DataFrame) -> np.ndarray:
    values = evaluate_numeric(node, table)
    if values.shape[1] != 1:
        raise ValueError(f"an argument has {values.shape[1]} columns, expected one")
    return values[:, 0]


def _apply_transform(node: Node, values: np.ndarray) -> np.ndarray:
    from formulaic.transforms import TRANSFORMS

    options, positional = node["options"], [child["value"] for child in node["arguments"][1:]]
    for size in [*positional, options.get("df"), options.get("degree")]:
        if type(size) in (int, float) and not 1 <= size <= MAX_BASIS_SIZE:
            raise ValueError(f"df and degree must be from 1 to {MAX_BASIS_SIZE}, got {size}")
    if node["call"] in ("cc", "cr"):
        options = {"constraints": "center"} | options  # otherwise the basis spans the intercept
        if "constraints" in node["state"]:
            node["state"]["constraints"] = np.array(node["state"]["constraints"])
    basis = TRANSFORMS[node["call"]](values, *positional, **options, _state=node["state"])
    node["state"] = _convert_to_json(node["state"])
    basis = getattr(basis, "__wrapped__", basis)
    columns = np.column_stack(list(basis.values())) if isinstance(basis, dict) else basis
    return np.asarray(columns, dtype=float).reshape(len(values), -1)


def _convert_to_json(state: Any) -> Any:
    """Convert arrays, and mappings with the keys 0, 1, 2, ..., to lists."""
    if isinstance(state, dict):
        if state and set(state) == set(range(len(state))):
            return [_convert_to_json(state[key]) for key in range(len(state))]
        return {key: _convert_to_json(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state


def _parse_coding(arguments: list[ast.expr], keywords: list[ast.keyword]) -> Node:
    """Parse the arguments of ``C()`` that follow the column: reference, level order and labels."""
    coding: Node = {}
    for keyword in [*(ast.keyword("contrasts", value) for value in arguments), *keywords]:
        match keyword.arg, keyword.value:
            case "contrasts" | "levels", ast.List() | ast.Tuple() if "order" not in coding:
                coding["order"] = parse_constant(keyword.value)
            case "contrasts", ast.Call(func=function, args=positional, keywords=named) if (
                ast.unparse(function) in ("contr.treatment", "Treatment")
                and "reference" not in coding
                and all(item.arg in ("base", "reference") for item in named)
                and len(values := [*positional, *(item.value for item in named)]) <= 1
            ):
                coding["reference"] = parse_constant(values[0]) if values else None
            case "labels", ast.Dict(keys=keys, values=names) if all(keys):
                pairs = zip(filter(None, keys), names, strict=True)
                coding["labels"] = [[parse_constant(k), str(parse_constant(n))] for k, n in pairs]
            case _:
                raise ValueError(
                    "C() takes a column, contr.treatment('level'), levels=[...] and labels={...}"
                )
    return coding
