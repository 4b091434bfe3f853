"""Sentences on random effects, and on effects within and between people."""

import re
from collections.abc import Iterator

from connectra.reporting.text.formatting import format_column_name, format_list
from connectra.results.schema.regression import RegressionData


def describe_random_effects(result: RegressionData) -> Iterator[str]:
    """Yield the methods sentences on the variance components and on split covariates."""
    findings = result.findings
    if levels := findings.random_effects:
        intercepts = ", and within it ".join(
            f"for {level.name} ({level.unit_count:,} units, {level.variance_share:.0%} of the "
            "residual variance)"
            for level in levels
        )
        slopes = "".join(
            f"; {level.name} also had random slopes on "
            f"{format_list(map(format_column_name, level.slopes), None)}"
            for level in levels
            if level.slopes
        )
        yield (
            f"The model had random intercepts {intercepts}{slopes}. The variance components were "
            "pooled over the edges and fitted to the residuals by maximum likelihood. "
            "Estimates are by generalised least squares, with sandwich intervals clustered by "
            f"{levels[0].name}."
        )
    formula = " ".join([*findings.terms, *findings.adjusted])
    if re.search(r"\b(within|between)\(", formula):
        yield (
            "A within-person term is the variable minus its mean over that person's analysed "
            "scans, and a between-person term is that mean."
        )


def describe_blended_terms(result: RegressionData) -> Iterator[str]:
    """Yield a caution for each tested term that varies both within and between people."""
    for term, share in result.findings.within_shares.items():
        advice = f"test within({term}) + between({term})"
        if len(result.findings.terms[term]) > 1:
            advice = "apply within() and between() to its variable, or to each level's indicator"
        elif match := re.fullmatch(r"[CI]\(([\w.]+|`[^`]*`)(,.*)?\)", term):
            advice = f"test within({match[1]}) + between({match[1]})"
        yield (
            f"Caution: {format_column_name(term)} varies both within and between people, so its "
            f"estimate is a blend of the two effects, about {share:.0%} from within people; to "
            f"separate them, {advice}."
        )
