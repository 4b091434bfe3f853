"""Expansion of a formula's operators into a list of terms."""

import re
from functools import reduce

import pandas as pd

from connectra.design.formula import Node, check_quoting, mask_quoted, parse_call
from connectra.exceptions import InputError

Term = dict[str, Node]  # the factors whose product is the term, by name

MAX_TERMS = 1000
_TOKEN = re.compile(r"\*\*|[-+*:^/()]")


def parse_formula(formula: str, table: pd.DataFrame) -> list[Term]:
    """Expand a formula into its distinct terms, in the order written.

    Parameters
    ----------
    formula : str
        The right-hand side of a model, such as ``"diagnosis * age + C(site)"``.
    table : pandas.DataFrame
        The participants table, whose column names `formula` may contain.

    Returns
    -------
    list of dict
        One mapping per term from its factors' names to their expression trees.
    """
    check_quoting(formula, table)
    try:
        if re.search("[~|]", mask_quoted(formula)):
            raise SyntaxError("write only the covariates, joined by +, with no ~ or |")
        if terms := _expand_sum(formula):
            return terms
        raise SyntaxError("it names no column")
    except (SyntaxError, RecursionError) as error:
        raise InputError(f'Cannot parse the formula "{formula[:200]}": {error}.') from None


def _split_operands(text: str, *operators: str) -> list[tuple[str, str]]:
    """Split at `operators` outside parentheses, into (preceding operator, operand) pairs."""
    operands, operator, start, depth = [], "", 0, 0
    for token in _TOKEN.finditer(mask_quoted(text)):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0:
            break
        if depth == 0 and token[0] in operators:
            operands.append((operator, text[start : token.start()].strip()))
            operator, start = token[0], token.end()
    if depth:
        raise SyntaxError("its parentheses are unbalanced")
    return [*operands, (operator, text[start:].strip())]


def _expand_sum(text: str) -> list[Term]:
    terms: list[Term] = []
    for operator, operand in _split_operands(text, "+", "-"):
        if operator == "-":
            removed = [set(term) for term in _expand_product(operand)]
            interactions = [set(term) for term in terms if len(term) > 1]
            if any(names not in interactions for names in removed):
                raise SyntaxError(
                    f"'- {operand}' does not remove an earlier interaction. Write a difference "
                    "as I(a - b), and a name with a hyphen in backticks"
                )
            terms = [term for term in terms if set(term) not in removed]
        elif operand != "1":  # the intercept, which every model has
            terms += _expand_product(operand)
        if len(terms) > MAX_TERMS:
            terms = _remove_duplicates(terms)
    return _remove_duplicates(terms)


def _expand_product(text: str) -> list[Term]:
    """Expand ``a * b`` to ``a + b + a:b``. The operator ``:`` binds more tightly."""
    terms: list[Term] = []
    for _, operand in _split_operands(text, "*"):
        factors = (_expand_power(factor) for _, factor in _split_operands(operand, ":"))
        right = reduce(_multiply_terms, factors)
        terms = _remove_duplicates(terms + right + _multiply_terms(terms, right))
    return terms


def _expand_power(text: str) -> list[Term]:
    """Expand ``(a + b + c)^2`` to all interactions of that order, and ``a^2`` to ``I(a**2)``."""
    (_, base), *exponents = _split_operands(text, "^", "**")
    terms = base_terms = _expand_operand(base)
    if not exponents:
        return terms
    if len(terms) == 1:
        return [dict([parse_call(f"I({text})")])]
    if [exponent for _, exponent in exponents] not in ([str(n + 1)] for n in range(len(terms))):
        raise SyntaxError(f"the interaction order in '{text}' must be from 1 to {len(terms)}")
    for _ in range(int(exponents[0][1]) - 1):
        products = (a | b for a in terms for b in base_terms)
        terms = _remove_duplicates([*terms, *products])
    return terms


def _expand_operand(text: str) -> list[Term]:
    if len(_split_operands(text, "/")) > 1:
        raise SyntaxError(f"write a ratio as I({text}), and nesting as a + a:b")
    if text.startswith("(") and text.endswith(")") and (terms := _expand_sum(text[1:-1])):
        return terms
    if re.fullmatch(r"[\d.]*", text):
        raise SyntaxError(
            f"expected a column, got '{text}'. Name each column, and write arithmetic inside I(); "
            "the intercept is always fitted"
        )
    if re.fullmatch(r"[\w.]+( +[\w.]+)*|`[^`]*`", text):
        return [{text.strip("`"): {"column": text.strip("`")}}]
    return [dict([parse_call(text)])]


def _multiply_terms(left: list[Term], right: list[Term]) -> list[Term]:
    _check_term_count(len(left) * len(right))
    if shared := sorted(set().union(*left) & set().union(*right)):
        raise SyntaxError(f"'{shared[0]}' is multiplied by itself. Write a square as I(a**2)")
    return [a | b for a in left for b in right]


def _remove_duplicates(terms: list[Term]) -> list[Term]:
    distinct: dict[frozenset[tuple[str, str]], Term] = {}
    for term in terms:
        distinct.setdefault(frozenset((name, repr(node)) for name, node in term.items()), term)
        _check_term_count(len(distinct))
    return list(distinct.values())


def _check_term_count(term_count: int) -> None:
    if term_count > MAX_TERMS:
        raise SyntaxError(f"it expands to more than {MAX_TERMS:,} terms. Use fewer interactions")
