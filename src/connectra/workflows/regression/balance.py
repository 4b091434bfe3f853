"""Tests of balance that hold their level with grouped scans and with skewed variables."""

import numpy as np
import pandas as pd

from connectra.workflows.demographics import Association, compute_association, is_factor

# Welch's test is inaccurate if the skewness of a difference of means exceeds about this.
_MAX_SKEWNESS = 0.2


def compute_balance(first: pd.Series, second: pd.Series, units: np.ndarray | None) -> Association:
    """Apply `compute_association` to the independent `units`, (n,), on ranks if Welch's would fail.

    That is the case for a skewed variable, such as motion, in levels of unequal size.
    """
    if is_factor(first) != is_factor(second):
        values, factor = (second, first) if is_factor(first) else (first, second)
        codes = pd.Series(np.arange(len(values)) if units is None else units, values.index)
        sizes = codes.groupby(factor, observed=True).nunique()
        if abs(values.skew()) * (sizes.min() ** -0.5 - sizes.max() ** -0.5) > _MAX_SKEWNESS:
            test, p = compute_association(values.rank(), factor, units)
            return Association(f"{test} on ranks" if str(test).startswith("Welch") else test, p)
    return compute_association(first, second, units)


def update_tests(
    table: pd.DataFrame, variables: dict[str, pd.Series], group: pd.Series, units: np.ndarray | None
) -> None:
    """Set `test` and `p` of `variables` in the demographics `table` by `compute_balance`."""
    for name, values in variables.items():
        is_unit = units is not None and is_factor(values) and values.nunique() == units.max() + 1
        if values is not group and not is_unit:
            rows = table["variable"] == name
            table.loc[rows, "test"], table.loc[rows, "p"] = compute_balance(values, group, units)
