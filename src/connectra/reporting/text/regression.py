"""The findings of a regression. Each `yield` is one sentence."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from connectra.reporting.effects import Effect, count_members, list_effects, select_family_rows
from connectra.reporting.sections.blocks import select_significant
from connectra.reporting.text.common import summarize_sample
from connectra.reporting.text.formatting import (
    format_column_name,
    format_count,
    format_list,
    format_p_value,
)
from connectra.reporting.text.graph_measures import summarize_graph_measures
from connectra.reporting.text.repeated_measures import describe_blended_terms
from connectra.results.schema.families import FamilySpec
from connectra.results.schema.regression import RegressionData

MAX_DESCRIBED_TERMS = 6
MAX_NAMED_SEEDS = 6


def group_by_term(effects: list[Effect]) -> dict[str, list[Effect]]:
    """Return the `effects` of each row of the covariates table, in their order."""
    return {term: list(group) for term, group in groupby(effects, lambda effect: effect.term)}


def summarize_findings(result: RegressionData) -> list[str]:
    """Return the findings as sentences: the headline, any cautions, the details and the sample.

    Parts of the connectome and pairs of levels are named only for a term whose `p` is significant,
    so the chance of any false claim about terms without an effect is that of `p`. Simple effects
    and graph measures are requested hypotheses with their own corrections, and are always stated.
    """
    headline, *details = _describe_terms(result)
    details += [*describe_main_effects(result), *summarize_graph_measures(result)]
    sample = summarize_sample(result, result.findings.adjusted)
    details += [*_describe_pairwise(result), *describe_seed(result)]
    cautions = [*describe_imbalances(result), *describe_blended_terms(result)]
    cautions += _describe_nested_terms(result)
    return [headline, *cautions, *details, sample]


def format_outcome(result: RegressionData) -> str:
    """Return what the omnibus test is of, such as "connectivity of the seed (Thalamus_L)"."""
    outcome = "partial correlation" if result.options.measure == "partial" else "connectivity"
    if seeds := result.findings.seed_regions:
        names = format_list(seeds) if len(seeds) <= 2 else format_count(len(seeds), "region")
        return f"{outcome} of the seed ({names})"
    return outcome


def format_scope(result: RegressionData) -> str:
    """Return the edges that the omnibus test combines."""
    return "the seed as a whole" if result.findings.seed_regions else "the whole connectome"


def describe_seed(result: RegressionData) -> Iterator[str]:
    """Yield a sentence on the seed regions and the number of their edges, if there is a seed."""
    if seeds := result.findings.seed_regions:
        count = result.cohort.regions
        names = format_list(seeds, None)
        if len(seeds) > MAX_NAMED_SEEDS:
            names = f'the {len(seeds):,} regions selected by "{result.options.seed_regions}"'
        yield (
            f"The seed was {names}: only its {result.findings.tested_edge_count:,} edges (of "
            f"{count * (count - 1) // 2:,}) were tested, and every correction covers those alone."
        )
        if result.options.graph_measures:
            yield (
                "The graphs, and the mean connectivity for which their measures are adjusted, "
                "use all edges of the brain."
            )


def describe_imbalances(result: RegressionData) -> list[str]:
    """Return one caution per site or motion column that tracks a tested one and is not adjusted."""
    cautions = []
    imbalances = sorted(result.findings.imbalances, key=lambda item: item.kind)
    for (kind, column), items in groupby(imbalances, lambda item: (item.kind, item.column)):
        terms = format_list((f"{item.term} (p = {format_p_value(item.p)})" for item in items), 5)
        cautions.append(
            f"Caution: {column} is associated with {terms} and is not adjusted for, so the results "
            f"may reflect {'head motion' if kind == 'motion' else 'differences between sites'}; "
            f"add {column} to the adjust option."
        )
    return cautions


def describe_main_effects(result: RegressionData) -> list[str]:
    """Return a sentence on the values at which terms are tested, if interactions contain any."""
    terms = group_by_term(list_effects(result))
    conditions = {term: _format_conditions(terms[term]) for term in result.findings.terms}
    clauses = [
        f"{format_column_name(term)} is tested {text}" for term, text in conditions.items() if text
    ]
    if not clauses:
        return []
    if len(clauses) > MAX_DESCRIBED_TERMS:
        clauses[MAX_DESCRIBED_TERMS:] = ["the tables label the other terms"]
    return [
        "Beside an interaction, a term's test applies to one level or value of the other "
        f"variable, not to all: {'; '.join(clauses)}."
    ]


def _describe_nested_terms(result: RegressionData) -> Iterator[str]:
    for term, (effect, *_) in group_by_term(list_effects(result)).items():
        if effect.strata:
            yield (
                f"Caution: {term} tests {effect.term_name}, and does not compare the levels of "
                f"{format_list(map(format_column_name, effect.strata))}. For the interaction, "
                f"test {term.replace(':', ' * ')}."
            )


def label_term(effects: list[Effect]) -> str:
    """Return the name of the term of `effects`, with the values at which it is tested."""
    name, conditions = effects[0].term_name, _format_conditions(effects)
    return f"{name} ({conditions})" if conditions else name


def _format_conditions(effects: list[Effect]) -> str:
    """Return the conditions that all `effects` of a term share, as a phrase."""
    shared = (c for c in effects[0].spec.conditions if all(c in e.spec.conditions for e in effects))
    return " and ".join(condition.format_text() for condition in shared)


def _describe_terms(result: RegressionData) -> Iterator[str]:
    terms = list(group_by_term(list_effects(result)).values())
    if pd.isna(terms[0][0].p):
        yield "No term was tested for significance, so this run has no omnibus test."
        return
    significant = [effects for effects in terms if effects[0].is_significant]
    others, outcome = terms[len(significant) :], format_outcome(result)
    if significant:
        scope = f", after correcting for {len(terms)} tested terms" if len(terms) > 1 else ""
        names = format_list(map(label_term, significant), 5)
        yield f"{outcome[0].upper()}{outcome[1:]} is associated with {names}{scope}."
        for effects in significant[:MAX_DESCRIBED_TERMS]:
            opening = _format_term(effects[0]) + _format_moderators(result, effects)
            yield f"{opening}: {_locate_effects(result, effects)}."
        if others:
            yield f"Not significant: {format_list((_format_term(e[0]) for e in others), 5)}."
    else:
        yield _describe_null_result(terms, outcome)
        yield "Lack of significance does not rule out an effect: the sample may be too small."


def _describe_null_result(terms: list[list[Effect]], outcome: str) -> str:
    first = terms[0][0]
    if len(terms) == 1:
        subject = outcome[0].upper() + outcome[1:]
        return f"{subject} is not significantly associated with {_format_term(first)}."
    return (
        f"No tested term was significantly associated with {outcome} (the smallest corrected "
        f"p is {format_p_value(first.p)}, for {first.term_name})."
    )


def _format_term(effect: Effect) -> str:
    return f"{effect.term_name} (p = {format_p_value(effect.p)})"


def _format_moderators(result: RegressionData, effects: list[Effect]) -> str:
    """Return a clause on the values at which a term is tested, if an interaction contains it."""
    if conditions := _format_conditions(effects):
        return f", {conditions}"
    # Formats 1 and 2 record no conditions.
    factors, findings = set(effects[0].term.split(":")), result.findings
    products = (other.split(":") for other in (*findings.terms, *findings.adjusted))
    names = (
        n for product in products if factors < set(product) for n in product if n not in factors
    )
    moderators = format_list(map(format_column_name, dict.fromkeys(names)))
    return f", at the mean or reference level of {moderators}" if moderators else ""


def _locate_effects(result: RegressionData, effects: list[Effect]) -> str:
    """Describe the significant findings of one term's `effects`, from the whole to the part."""
    families, parts, differences = result.findings.families, [], []
    for family in families:
        rows = select_significant(select_family_rows(result, family, effects))
        if rows.empty or family.has_own_report:
            continue
        parts.append(_format_members(result, family, rows))
        if family.summary_name:
            row = rows.loc[rows["t"].abs().idxmax()]
            effect = next(effect for effect in effects if effect.key == row["term"])
            subject = family.summary_name.format_map(row)
            difference = _format_difference(subject, row["estimate"], effect)
            if effect.spec.conditions and not _format_conditions(effects):
                difference += f", {effect.spec.format_conditions()}"
            if pd.notna(row.get("d_z")):
                difference += f" (paired effect size d_z = {row['d_z']:.2f})"
            differences.append(difference)
    if parts:
        return "; ".join([f"significant for {format_list(parts, None)}", *differences[:1]])
    exception = ", but for no part of it on its own" if families else ""
    if result.findings.seed_regions and result.options.has_logarithm_omnibus:
        exception += ", so the cause may be other edges, which the matrix logarithm also reflects"
    return f"significant for {format_scope(result)}{exception}"


def _format_members(result: RegressionData, family: FamilySpec, rows: pd.DataFrame) -> str:
    """Format the significant `rows` as 'mean connectivity', '2 of 10 regions' or '1 cluster'."""
    if not family.members:
        return family.noun
    count = count_members(family, rows)
    if not family.has_fixed_members:
        return format_count(count, family.noun)
    terms = result.tables[family.table]["term"]
    return f"{count:,} of {format_count(terms.eq(terms.iloc[0]).sum(), family.noun)}"


def _format_difference(subject: str, difference: float, effect: Effect) -> str:
    """Format a difference as '`subject` is 0.083 lower for group = patient than for control'."""
    size = f"{abs(difference):#.2g} {'higher' if difference > 0 else 'lower'}"
    spec, (low, high) = effect.spec, effect.values
    if len(spec.by) > 1:
        return f"for {subject.rstrip(',')}, the contrast ({effect.contrast}) is {difference:+#.2g}"
    if spec.by:
        low, high = spec.by[0].format_ends()
        change = spec.format_change()
        return f"for {subject.rstrip(',')}, the {change} is {size} for {high} than for {low}"
    return f"{subject} is {size} for {effect.variable} = {high} than for {low}"


def _describe_pairwise(result: RegressionData) -> Iterator[str]:
    comparisons = list_effects(result, pairwise=True)
    factors = [spec.term for spec in result.findings.effects if spec.is_pairwise]
    factors += [effect.spec.variable for effect in comparisons]
    terms = [effect for effect in list_effects(result) if effect.term in factors]
    # A main effect is the simple effect at one level only, so it cannot stand for the others.
    products = [effect for effect in terms if ":" in effect.term]
    if not result.options.flips or not (products or any(e.is_significant for e in terms)):
        return
    opening = (
        f"Of {format_count(len(comparisons), 'pairwise comparison')} of {comparisons[0].variable}"
    )
    significant = [
        f"{effect.values[1]} against {effect.values[0]} "
        + f"{effect.spec.format_conditions()} (p = {format_p_value(effect.p)})".lstrip()
        for effect in comparisons
        if effect.is_significant
    ]
    verb = "are" if len(significant) > 1 else "is"
    yield f"{opening}, {format_list(significant, 5) or 'none'} {verb} significant."
    if significant and products and not (products[0].is_significant or products[0].strata):
        yield (
            f"That does not show that they differ: the interaction, {_format_term(products[0])}, "
            "is not significant."
        )
