"""The structure of a regression's sample, and the site-like columns that its model omits."""

import numpy as np
import pandas as pd

from connectra.data.groups import list_group_columns, resolve_persons
from connectra.data.nuisance import (
    find_family_columns,
    find_repetition_time_column,
    find_site_columns,
)
from connectra.data.sites import SiteColumns
from connectra.data.structure import SampleStructure, resolve_structure
from connectra.data.suspects import ColumnScreen
from connectra.design.columns import find_column, parse_factor
from connectra.inference.multiple_testing import SIGNIFICANCE_LEVEL
from connectra.options import RegressionOptions
from connectra.results.schema.regression import Imbalance
from connectra.workflows.demographics import compute_association, read_design_variables
from connectra.workflows.regression.harmonization import is_factor_in_span
from connectra.workflows.regression.sample import Sample


def resolve_sample_structure(sample: Sample, options: RegressionOptions) -> SampleStructure:
    """Return the structure of `sample`. Its site is the first site column, or `harmonize`."""
    table = sample.cohort.participants
    site = next(iter(find_site_columns(table)), options.harmonize)
    return resolve_structure(sample.cohort, options.groups, SiteColumns.from_table(table, site))


def find_persons(sample: Sample, options: RegressionOptions) -> np.ndarray | None:
    """Return each scan's person; None if nobody is known to have repeated scans.

    The innermost column of `groups` denotes persons unless its heading is a family's or a site's.
    """
    cohort = sample.cohort
    innermost = list_group_columns(options.groups, cohort.participants)[-1:]
    table = pd.DataFrame({name: find_column(cohort.participants, name) for name in innermost})
    if find_family_columns(table) or find_site_columns(table):
        return cohort.persons
    persons = resolve_persons(cohort, options.groups)
    return None if persons is None or persons.max() + 1 == len(persons) else persons


def screen_unused_columns(
    sample: Sample, structure: SampleStructure, options: RegressionOptions
) -> list[Imbalance]:
    """Return the associations of tested variables with omitted columns that act as a site.

    These are the repetition time, further site columns and any column that `ColumnScreen` finds.
    It raises `InputError` for a column that may record unknown scan lengths.
    """
    table, design = sample.cohort.participants, sample.design
    used = [*read_design_variables(design.spec, table), *list_group_columns(options.groups, table)]
    tested, covariates = sample.matrix[:, : design.n_tested], sample.matrix[:, design.n_tested :]
    screen = ColumnScreen(sample.cohort, structure, tested, covariates, used)
    screen.check_lengths()
    names = find_site_columns(table)[1:]
    if suspect := screen.find_site():
        names.append(suspect[0])
    factors = {name: parse_factor(table, name) for name in names}
    if (name := find_repetition_time_column(table)) is not None:
        factors[name] = pd.Series(structure.repetition_times, dtype="category")
    variables = read_design_variables(design.spec[: len(design.terms)], table)
    imbalances = []
    for name, factor in factors.items():
        if name.casefold() in map(str.casefold, used) or is_factor_in_span(factor, sample.matrix):
            continue
        for term, values in variables.items():
            if (
                p := compute_association(factor, values, structure.persons).p
            ) <= SIGNIFICANCE_LEVEL:
                imbalances.append(Imbalance("site", name, term, float(p)))
    return imbalances
