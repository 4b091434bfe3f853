"""The effects of a regression, and the selection of those that are drawn and exported."""

import numpy as np
import pandas as pd

from connectra.reporting.sections.blocks import select_significant
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_column_name,
    format_number,
)
from connectra.results.schema.families import FamilySpec
from connectra.results.schema.regression import EffectSpec, RegressionData

MAX_EFFECTS = 8


class Effect:
    """One level against another, one slope, or one whole curve.

    Attributes
    ----------
    key : str
        The effect's `term` in every table except `edges` and `covariates`.
    column : str
        Its `term` in `edges`.
    term : str
        The `term` of the row in `covariates` that has its omnibus test.
    term_name : str
        The name of the tested term for readers.
    strata : list of str
        The factors of that term within whose levels it is tested, and which it does not compare.
    p : float
        The p-value in that row.
    name : str
        Its name for readers, such as "diagnosis (patient minus control)".
    contrast : str
        The difference that is measured, such as "patient minus control".
    spec : ContrastSpec
        That difference as data.
    kind : {"levels", "slope", "curve"}
    variable : str
        The name of the variable that the contrast varies.
    values : tuple of str
        Its low and its high value, formatted.
    is_pairwise : bool
        Whether it is one of the pairwise comparisons.
    """

    def __init__(self, spec: EffectSpec, contrast_text: str, p_values: pd.Series) -> None:
        self.key, self.column, self.is_pairwise = spec.name, spec.column, spec.is_pairwise
        self.term = spec.name if spec.is_pairwise else spec.term
        self.p = float(p_values[self.term])
        self.spec, self.kind = spec.contrast, spec.contrast.kind
        factors = [spec.contrast.variable] if spec.is_pairwise else spec.term.split(":")
        held = [condition.variable for condition in spec.contrast.conditions]
        self.strata = [name for name in factors if name in held]
        self.term_name = format_column_name(":".join(f for f in factors if f not in self.strata))
        if self.strata:
            self.term_name += f" within each {' and '.join(map(format_column_name, self.strata))}"
        self.name = format_column_name(spec.name)
        if label := spec.contrast.format_label():
            self.name = f"{self.term_name} ({label})"
        # The text of formats 1 and 2 contains the design column of an interaction.
        self.contrast = contrast_text.replace(spec.name, format_column_name(spec.name))
        self.variable = format_column_name(spec.contrast.variable)
        if self.kind == "slope" and self.spec.has_levels:  # `values` names the indicator's level
            self.variable = self.variable.partition(" == ")[0]
        ends = spec.contrast.low, spec.contrast.high
        self.values = tuple(end if isinstance(end, str) else format_number(end) for end in ends)

    @property
    def is_significant(self) -> bool:
        """Whether the omnibus test of the effect's term is significant."""
        return self.p <= SIGNIFICANCE_LEVEL

    def select_edges(self, result: RegressionData) -> pd.DataFrame:
        """Return the effect's rows of `result.edges`, one per edge."""
        return result.edges[result.edges["term"] == self.column]


def list_effects(result: RegressionData, pairwise: bool = False) -> list[Effect]:
    """Return the effects of the tested terms, or the `pairwise` comparisons, sorted by p-value."""
    p_values = result.covariates.set_index("term")["p"].astype(float)
    findings = result.findings
    effects = [Effect(e, findings.contrasts[e.column], p_values) for e in findings.effects]
    return sorted((e for e in effects if e.is_pairwise == pairwise), key=lambda effect: effect.p)


def label_columns(result: RegressionData, columns: pd.Series) -> pd.Series:
    """Return the names for readers of design `columns`. A curve's columns keep their numbers."""
    names = {
        effect.column: effect.name for effect in list_effects(result) if effect.kind != "curve"
    }
    return columns.map({name: names.get(name, format_column_name(name)) for name in set(columns)})


def select_effects(result: RegressionData, effects: list[Effect]) -> list[Effect]:
    """Return up to `MAX_EFFECTS` of the `effects` whose omnibus test is significant.

    Every term's strongest effect has priority over any term's second, so that a factor with many
    levels does not displace the other terms.
    """
    effects = [effect for effect in effects if effect.is_significant]
    if len(effects) <= MAX_EFFECTS:
        return effects
    t = result.edges["r_t" if result.findings.has_correlation_tests else "t"].abs()
    strengths = t.groupby(result.edges["term"]).max()[[effect.column for effect in effects]]
    terms = np.array([effect.term for effect in effects])
    ranks = strengths.groupby(terms).rank(method="first", ascending=False).to_numpy()
    return [effects[index] for index in np.sort(np.argsort(ranks, kind="stable")[:MAX_EFFECTS])]


def select_family_rows(
    result: RegressionData, family: FamilySpec, effects: list[Effect]
) -> pd.DataFrame:
    """Return the rows of `family` for `effects`; of a family with members, the significant ones.

    The columns are `term`, which is the effect's key, the members and the keys of `family.columns`.
    """
    table = result.tables[family.table]
    if family.members:
        table = select_significant(table, family.columns["p_fwer"])
    keys = {name: effect.key for effect in effects for name in (effect.column, effect.key)}
    table = table[table["term"].isin(keys)]
    # Format 2 has no column of d_z.
    fields = {name: table[column] for name, column in family.columns.items() if column in table}
    return table[list(family.members)].assign(term=table["term"].map(keys).astype(object), **fields)


def count_members(family: FamilySpec, rows: pd.DataFrame) -> int:
    """Return the number of members in `rows`. One that several effects share counts once."""
    return len(rows.drop_duplicates(list(family.members)) if family.has_fixed_members else rows)
