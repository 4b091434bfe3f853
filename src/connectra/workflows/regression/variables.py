"""The values of a design's factors, as figures and effect sizes use them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from connectra.design.columns import parse_variable
from connectra.design.factors import evaluate_encoded_factor
from connectra.design.formula import iter_column_names
from connectra.results.schema.contrasts import Condition
from connectra.workflows.regression.sample import Sample


def read_factor(sample: Sample, name: str) -> pd.Series:
    """Return each scan's level or value of the factor `name`. A curve gives those of its column.

    The categories of levels are in the order of the design, with the reference level first.
    """
    participants = sample.cohort.participants
    node = next(term[name] for term in sample.design.spec if name in term)
    values = evaluate_encoded_factor(name, node, participants)
    if "levels" in node:
        return pd.Series(pd.Categorical.from_codes(values, node["levels"]), name=name)
    if values.shape[1] == 1:
        return pd.Series(values[:, 0], name=name)
    column = next(iter_column_names(node))
    values = parse_variable(participants, column, check_codes=False).to_numpy(float)
    return pd.Series(values, name=column)


def match_conditions(sample: Sample, conditions: Iterable[Condition]) -> np.ndarray:
    """Return the mask of the scans that are in every level that `conditions` names."""
    masks = [
        read_factor(sample, c.variable) == c.value for c in conditions if isinstance(c.value, str)
    ]
    return np.all([np.ones(len(sample.matrix), bool), *masks], axis=0)
