"""The sentences that every kind of report shares, and the list of references."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from connectra.data.exclusions import ExclusionCode
from connectra.reporting.text.formatting import format_column_name, format_count, format_list
from connectra.results.schema.record import PERSON_COUNT
from connectra.results.storage import Result

EXCLUSION_CAUSES: dict[str, str] = {
    ExclusionCode.NO_SCAN: "without a scan",
    ExclusionCode.NOT_IN_TABLE: "not in the participants table",
    ExclusionCode.FILTERED: "outside the selection",
    ExclusionCode.DUPLICATE_SCAN: "with a duplicate scan",
    ExclusionCode.TOO_FEW_VOLUMES: "with too few volumes",
    ExclusionCode.INVALID_REGION: "with a constant or missing region",
    ExclusionCode.MISSING_VALUE: "with a missing value",
    ExclusionCode.UNUSED_LEVEL: "in a level that is not compared",
    ExclusionCode.UNUSED_REGION: "with a region that the model does not use",
    ExclusionCode.HIGH_MOTION: "with high motion",
    ExclusionCode.LOW_COVERAGE: "with low coverage",
    ExclusionCode.EXTRACTION_FAILED: "whose extraction failed",
    ExclusionCode.UNSPECIFIED: "for another reason",
}


def summarize_sample(result: Result, adjusted: list[str], class_counts: str = "") -> str:
    """Return the finding that gives the sample, the `adjusted` terms and the exclusions."""
    cohort = result.cohort
    sentence = f"Analysed {format_count(cohort.subjects, 'scan')}{class_counts}"
    if person_count := _get_person_count(result):
        sentence += f" of {person_count:,} participants"
    sentence += " and "
    sentence += format_count(cohort.regions, "region")
    conditions = [item.expression for item in cohort.filters if item.expression]
    if conditions := conditions + cohort.region_filters:
        sentence += f", selected by {format_list(map(_quote_condition, conditions))}"
    if adjusted:
        sentence += f", adjusting for {format_list(map(format_column_name, adjusted))}"
    sentence += f"; excluded {_format_exclusions(result) or 'nothing'}."
    if row_count := result.exclusions["code"].eq(ExclusionCode.NO_SCAN).sum():
        sentence += f" The table has {format_count(row_count, 'row')} without a scan."
    return sentence


def assemble_methods(result: Result, steps: Iterable[str], per_fold: bool = False) -> str:
    """Put the sentences `steps` between those on the data and those on the software.

    `per_fold` states that the shrinkage was estimated from each fold's training scans.
    """
    cohort, record, excluded = result.cohort, result.record, _format_exclusions(result)
    sample = f"We analysed {cohort.subjects:,} scans of {cohort.regions:,} regions"
    if person_count := _get_person_count(result):
        sample += f" from {person_count:,} participants"
    if excluded:
        sample += f", after excluding {excluded}"
    sample = " ".join([f"{sample}.", *describe_filters(result)])
    source, amount = "given as a matrix", f"{cohort.shrinkage:.3g}"
    if cohort.input == "series" and cohort.lengths:
        shortest, median, longest = cohort.lengths
        spread = f" to {longest:,} (median {median:,})" if shortest < longest else ""
        source = f"the Pearson correlation matrix of its {shortest:,}{spread} volumes"
        if cohort.estimator == "shrinkage" and not cohort.shrinkage_given:
            scans = "each fold's training scans" if per_fold else "the scans"
            amount = f"about {amount}" if per_fold else amount
            amount += f", the median of the optimal intensities of {scans} (Ledoit and Wolf, 2004)"
    if cohort.shrinkage:
        source += f", shrunk towards the identity by {amount}"
    software = f"connectra {record.versions['connectra']} with random seed {record.seed}"
    steps = " ".join(steps)
    return f"{sample} Each scan's connectome was {source}. {steps} Analyses used {software}."


def describe_filters(result: Result) -> Iterator[str]:
    """Yield one sentence per condition that selected scans or regions."""
    for item in result.cohort.filters:
        rule = f"The condition {_quote_condition(item.expression)}" if item.expression else "A mask"
        kept_count = item.input_count - item.excluded_count
        yield f"{rule} selected {kept_count:,} of {format_count(item.input_count, 'scan')}."
    for condition in result.cohort.region_filters:
        yield f"The condition {_quote_condition(condition)} selected the regions."


def describe_groups(group_count: int, column: str | None) -> str:
    """Return the start of a sentence on the groups of dependent scans."""
    name = f"the outermost level of {column}" if column and "," in column else column
    return f"The scans formed {group_count:,} groups by {name or 'person or family'}"


def find_references(text: str) -> list[str]:
    """Return the entry in references.toml of each work that `text` cites."""
    works = tomllib.loads(Path(__file__).with_name("references.toml").read_text(encoding="utf-8"))
    return [entry for citation, entry in works.items() if citation in text]


def _quote_condition(expression: str) -> str:
    return f'"{" ".join(expression.split())}"'


def _get_person_count(result: Result) -> int | None:
    """Return the number of analysed participants if some have several scans, and otherwise None."""
    table = result.tables.get("demographics", pd.DataFrame())
    has_count = len(table) and table["variable"].iloc[0] == PERSON_COUNT
    return int(table["count"].iloc[0]) if has_count else None


def _format_exclusions(result: Result) -> str:
    """Format the counts: '5 subjects (3 with high motion, 2 with a missing value) and 1 region'."""
    exclusions, counts = result.exclusions[result.exclusions["code"] != ExclusionCode.NO_SCAN], []
    if len(scans := exclusions[exclusions["kind"] == "subject"]):
        unit = "scan" if _get_person_count(result) else "subject"
        counts.append(format_count(len(scans), unit) + _format_causes(scans))
    if region_count := len(exclusions) - len(scans):
        counts.append(format_count(region_count, "region"))
    return format_list(counts)


def _format_causes(scans: pd.DataFrame) -> str:
    if scans["code"].eq(ExclusionCode.UNSPECIFIED).all():
        return ""
    counts = scans["code"].map(EXCLUSION_CAUSES).value_counts()
    if len(counts) == 1:
        return f" {counts.index[0]}"
    return f" ({', '.join(f'{count:,} {cause}' for cause, count in counts.items())})"


def describe_splines(terms: list[str]) -> list[str]:
    """Return a sentence on the adjustment `terms` that are splines, if there are any."""
    names = format_list(terms, None)
    return (
        [f"Natural cubic splines with knots at quantiles were used for {names}."] if terms else []
    )
