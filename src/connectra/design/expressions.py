"""Conditions on a participants table's rows: parsed as data and never executed as code."""

import ast
import operator
import re
from contextlib import suppress
from functools import reduce

import numpy as np
import pandas as pd

from connectra.design.columns import (
    encode_levels,
    find_column,
    has_column,
    is_missing,
    normalize_heading,
    parse_factor,
    parse_variable,
)
from connectra.design.formula import (
    Node,
    build_node,
    check_quoting,
    evaluate_numeric,
    iter_column_names,
    mask_quoted,
    parse_syntax_tree,
)
from connectra.exceptions import InputError

# The connectives of pandas, R and SQL. As Python's and/or, they bind less tightly than comparisons.
_CONNECTIVE = re.compile(r"&&?|\|\|?|\b(AND|OR|NOT)\b")
# The key in `DataFrame.attrs` of each column's distinct cells before rows were removed. A condition
# may name any of them, such as the visit that ``visit != 'screening'`` removed.
ORIGINAL_LEVELS = "original_levels"


def evaluate_condition(
    expression: str,
    table: pd.DataFrame,
    parameter: str = "where",
    example: str = "age >= 18 and sex == 'M'",
) -> np.ndarray:
    """Return the rows of `table` for which a condition is true.

    A comparison with a missing cell is unknown, as in SQL: its negation is unknown too, and a row
    whose whole condition is unknown is not selected.

    Parameters
    ----------
    expression : str
        Comparisons, ``in [...]`` and ``is_missing(column)``, combined with ``and``, ``or`` and
        ``not``, such as ``"mean_fd < 0.2 and sex == 'M'"``.
    table : pandas.DataFrame
        One row per scan.
    parameter : str, default "where"
        The caller's parameter that contains `expression`, for error messages.
    example : str
        A valid condition, for error messages.

    Returns
    -------
    ndarray of bool, shape (n_rows,)
        True where the condition is true; False where it is false or unknown.

    Raises
    ------
    InputError
        If `expression` is malformed, or names a column or level that `table` lacks.
    """
    try:
        check_quoting(expression, table)
        tree = parse_syntax_tree(_replace_connectives(expression))
        truth = _evaluate_tree(tree, table.reset_index(drop=True))
    except InputError as error:
        raise InputError(f"Cannot evaluate `{parameter}`. {error}", parameter) from None
    except (SyntaxError, ValueError, TypeError, ArithmeticError) as error:
        raise InputError(
            f'Cannot evaluate `{parameter}` "{expression[:200]}": {error.args[0]}. Write '
            f"comparisons such as {example}, with text in quotes.",
            parameter,
        ) from None
    except (RecursionError, MemoryError):
        raise InputError(f"`{parameter}` is nested too deeply.", parameter) from None
    return truth.to_numpy(dtype=bool, na_value=False)


def evaluate_partial_condition(expression: str, table: pd.DataFrame) -> np.ndarray:
    """Return the rows (n_rows,) that meet each operand of a top-level ``and`` that `table` decides.

    The other operands may name columns that are added later. If `table` decides none, this raises
    the error of `evaluate_condition`.
    """
    masks = []
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        match parse_syntax_tree(_replace_connectives(expression)):
            case ast.BoolOp(op=ast.And(), values=operands):
                for operand in operands:
                    with suppress(InputError):
                        masks.append(evaluate_condition(ast.unparse(operand), table))
    return np.all(masks, axis=0) if masks else evaluate_condition(expression, table)


def _replace_connectives(expression: str) -> str:
    """Replace each `_CONNECTIVE` outside quotes with Python's keyword."""
    for match in reversed(list(_CONNECTIVE.finditer(mask_quoted(expression)))):
        keyword = {"&": "and", "|": "or"}.get(match[0][0], match[0].lower())
        expression = f"{expression[: match.start()]} {keyword} {expression[match.end() :]}"
    return expression


def _evaluate_tree(tree: ast.expr, table: pd.DataFrame) -> pd.Series:
    """Return a nullable Boolean series, whose operators implement three-valued logic."""
    match tree:
        case ast.BoolOp(op=connective, values=operands):
            combine = operator.and_ if isinstance(connective, ast.And) else operator.or_
            return reduce(combine, (_evaluate_tree(operand, table) for operand in operands))
        case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
            return ~_evaluate_tree(operand, table)
        case ast.Call(func=ast.Name(id="is_missing"), args=[operand], keywords=[]):
            return _find_missing_rows(build_node(operand), table).astype("boolean")
        case ast.Compare(left=left, ops=relations, comparators=operands):
            links = zip([left, *operands], relations, operands, strict=False)
            return reduce(operator.and_, (_evaluate_comparison(*link, table) for link in links))
    raise ValueError(f"'{ast.unparse(tree)}' is not a comparison")


def _evaluate_comparison(
    left: ast.expr, relation: ast.cmpop, right: ast.expr, table: pd.DataFrame
) -> pd.Series:
    match relation, right:
        case ast.NotEq(), _:
            return ~_evaluate_comparison(left, ast.Eq(), right, table)
        case ast.NotIn(), _:
            return ~_evaluate_comparison(left, ast.In(), right, table)
        case ast.In(), ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) if items:
            matches = (_evaluate_comparison(left, ast.Eq(), item, table) for item in items)
            return reduce(operator.or_, matches)
        case ast.Eq(), _ if _is_literal(left) and not _is_literal(right):
            return _evaluate_comparison(right, relation, left, table)
        case ast.Eq(), _ if not _is_literal(right):
            return _compare_columns(left, right, table)
    node = build_node(ast.Compare(left, [relation], [right]))
    if isinstance(relation, ast.Eq) and (column := node["arguments"][0].get("column")):
        original = table.attrs.get(ORIGINAL_LEVELS, {}).get(normalize_heading(column))
        if original:  # the first evaluation fits the node's levels
            evaluate_numeric(node, pd.DataFrame({column: original}))
    is_complete = ~_find_missing_rows(node, table)
    values = evaluate_numeric(node, table[is_complete])
    if values.shape[1] != 1:
        raise ValueError(f"a comparison has {values.shape[1]} columns, expected one")
    return pd.Series(values[:, 0], table.index[is_complete], dtype="boolean").reindex(table.index)


def _compare_columns(left: ast.expr, right: ast.expr, table: pd.DataFrame) -> pd.Series:
    """Test two operands for equality: as levels if they are text columns, else as numbers."""
    if isinstance(right, ast.Name) and not has_column(table, right.id):
        raise ValueError(f"there is no column {right.id}; for a value, write '{right.id}'")
    first, second = build_node(left).get("column"), build_node(right).get("column")
    if first and second and isinstance(parse_variable(table, first).dtype, pd.CategoricalDtype):
        factor, cells = parse_factor(table, first), find_column(table, second)
        is_equal = factor.cat.codes == encode_levels(cells, list(factor.cat.categories))
        return is_equal.astype("boolean").mask(factor.isna() | is_missing(cells))
    is_at_most = _evaluate_comparison(left, ast.LtE(), right, table)
    return is_at_most & _evaluate_comparison(left, ast.GtE(), right, table)


def _is_literal(tree: ast.expr) -> bool:
    return not any(isinstance(child, ast.Name) for child in ast.walk(tree))


def _find_missing_rows(node: Node, table: pd.DataFrame) -> pd.Series:
    masks = [is_missing(find_column(table, name)) for name in iter_column_names(node)]
    if not masks:
        raise ValueError("a comparison names no column")
    return reduce(operator.or_, masks)
