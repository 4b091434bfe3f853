"""Formatting of numbers, lists and names, shared by the page, the figures and the terminal."""

import math
import re
from collections.abc import Iterable

import pandas as pd

from connectra.results.schema.contrasts import format_variable

SIGNIFICANCE_LEVEL = 0.05
DASH, TIMES = "\N{EN DASH}", "\N{MULTIPLICATION SIGN}"


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun: '1 edge', '6,105 edges'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all of those before the point."""
    if pd.isna(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def format_list(names: Iterable[str], limit: int | None = 8) -> str:
    """Format `names` as 'a, b and c'. Those beyond `limit` are counted."""
    shown = list(names)
    if limit and len(shown) > limit + 1:
        shown = [*shown[:limit], f"{len(shown) - limit:,} others"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def format_p_value(p: float | None) -> str:
    """Format `p` with two significant digits, or more if two would round across the level."""
    if p is None:
        return "n/a"
    texts = (f"{p:.{digits}g}" for digits in range(2, 18))
    is_significant = p <= SIGNIFICANCE_LEVEL
    return next(text for text in texts if (float(text) <= SIGNIFICANCE_LEVEL) == is_significant)


def format_column_name(column: str) -> str:
    """Remove formula syntax from a term or design column: 'C(sex)[T.2]' becomes 'sex = 2'."""
    factors = re.split(r":(?![^(]*\)|[^[]*\])", column)
    matches = (re.fullmatch(r"(.*?)(?:\[T\.(.*)\])?", factor, re.DOTALL) for factor in factors)
    names = (format_variable(m[1]) + (f" = {m[2]}" if m[2] else "") for m in matches if m)
    return f" {TIMES} ".join(names)


def format_signed(value: float, spec: str = ".3f") -> str:
    """Format `value` by `spec`, or with two significant digits if that would show it as zero."""
    text = format(value, spec)
    if value == 0 or pd.isna(value) or re.search("[1-9]", text):
        return text
    decimal_count = 1 - math.floor(math.log10(abs(value))) if math.isfinite(value) else 0
    sign = "+" if spec.startswith("+") else ""
    return f"{value:{sign}.{decimal_count}f}" if decimal_count <= 6 else f"{value:{sign}.1e}"


def format_estimate(value: float, low: float, high: float, spec: str = ".3f") -> str:
    """Format a value and its confidence interval: '0.771, 95% CI 0.735 to 0.806'."""
    return "{}, 95% CI {} to {}".format(*(format_signed(x, spec) for x in (value, low, high)))


def format_interval(row: pd.Series, score: str, spec: str = ".3f") -> str:
    """Format `score` and its confidence interval from a row of the scores table."""
    return format_estimate(row[score], row[f"{score}_low"], row[f"{score}_high"], spec)


def slugify_name(name: str) -> str:
    """Convert `name` to a part of a file name that is valid on every platform."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:50].strip("-")
