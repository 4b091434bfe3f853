"""The findings of `classify` and `decode`. Each `yield` is one sentence."""

from collections.abc import Iterator

import pandas as pd

from connectra.reporting.atlases import list_atlas_parts
from connectra.reporting.sections.blocks import select_significant
from connectra.reporting.text.common import summarize_sample
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_estimate,
    format_interval,
    format_list,
    format_p_value,
)
from connectra.reporting.text.targets import (
    TargetWording,
    build_wording,
    count_classes,
    get_model_name,
)
from connectra.results.schema.supervised import SupervisedData

MAX_NAMED_REGIONS = 5


def summarize_findings(result: SupervisedData) -> list[str]:
    """Return the findings as sentences: the headline first and the sample last."""
    wording = build_wording(result)
    pairs = list(zip(count_classes(result).values(), wording.stratum_names, strict=False))
    counts = ", ".join(f"{count:,} {name}" for count, name in order_classes(pairs))
    sentences = [
        _write_headline(result),
        *_compare_models(result),
        wording.describe_errors(result.scores.set_index("model").loc["braingnn"]),
        *_describe_validation(result),
        *_describe_associations(result),
        summarize_sample(result, result.findings.adjusted, f" ({counts})" if counts else ""),
    ]
    return list(filter(None, sentences))


def order_classes(items: list) -> list:
    """Return one item per class in reading order: of two classes, the positive one first."""
    return items[::-1] if len(items) == 2 else items


def find_unbeaten_reference(result: SupervisedData) -> str | None:
    """Name chance, or else the motion and site model, if BrainGNN is not significantly better."""
    if not build_wording(result).is_above_chance(result.scores.set_index("model").loc["braingnn"]):
        return "chance"
    difference = result.findings.nuisance_difference
    if difference and difference[1] <= 0:
        return get_model_name(result, "motion_site").lower()
    return None


def describe_unscored_scans(wording: TargetWording, scores: pd.Series, count: int) -> Iterator[str]:
    """State how many of `count` predicted scans the primary metric covers, unless it is all."""
    if (scored_count := scores.get("scored_count", count)) < count:
        yield (
            f"The {wording.metric_name} is based on {scored_count:,.0f} of the {count:,} scans; "
            f"the others have no scan with another value of {wording.column} to be compared with."
        )


def _write_headline(result: SupervisedData) -> str:
    row, wording = result.scores.set_index("model").loc["braingnn"], build_wording(result)
    task = wording.describe_task()
    score = f"held-out {wording.format_score(row)}"
    if unbeaten := find_unbeaten_reference(result):
        return f"BrainGNN was not significantly better than {unbeaten} at {task} ({score})."
    beaten = "chance"
    if result.findings.nuisance_difference:
        beaten = get_model_name(result, "motion_site").lower()
    if row[f"{wording.metric}_difference_low"] > 0:
        return (
            f"BrainGNN {wording.describe_task(is_past=True)} better than {beaten} and than the "
            f"best baseline ({score})."
        )
    rank = "worse" if row[f"{wording.metric}_difference_high"] < 0 else "not significantly better"
    return (
        f"BrainGNN was {rank} than the best baseline at {task}, though better than {beaten} "
        f"({score})."
    )


def _compare_models(result: SupervisedData) -> Iterator[str]:
    findings, wording = result.findings, build_wording(result)
    scores = result.scores.set_index("model")
    if findings.nuisance_difference:
        difference, low, high = findings.nuisance_difference
        columns = format_list(filter(None, [findings.motion_column, findings.site_column]))
        yield (
            f"A model of {get_model_name(result, 'motion_site').lower()} ({columns}) has "
            f"{wording.format_score(scores.loc['motion_site'])}; BrainGNN's difference from it is "
            f"{format_estimate(difference, low, high, '+.3f')}."
        )
    gain = format_interval(scores.loc["braingnn"], f"{wording.metric}_difference", "+.3f")
    yield (
        f"The best baseline ({get_model_name(result, findings.best_baseline).lower()}) has "
        f"{wording.format_score(scores.loc[findings.best_baseline])}; BrainGNN's difference from "
        f"it is {gain}."
    )
    for model in scores.index.intersection(["confounds", "scan_length"]):
        if wording.is_above_chance(scores.loc[model]):
            yield (
                f"The target can be predicted from {get_model_name(result, model).lower()} "
                f"({wording.format_score(scores.loc[model])})."
            )


def _describe_validation(result: SupervisedData) -> Iterator[str]:
    options, wording, count = result.options, build_wording(result), result.findings.holdout_count
    if options.holdout:
        yield (
            f"The scores are those of the {format_count(count, 'scan')} with {options.holdout}; "
            f"every model was trained on the other {result.cohort.subjects - count:,}."
        )
    scores = result.scores.set_index("model").loc["braingnn"]
    yield from describe_unscored_scans(wording, scores, count or result.cohort.subjects)
    if (above := result.findings.significant_folds) is not None:
        names = f" ({format_list(above)})" if above else ""
        yield (
            f"After correction for their number, BrainGNN is significantly above chance in "
            f"{len(above):,} of the {options.folds:,} left-out values of "
            f"{options.leave_out}{names}."
        )


def is_association_significant(result: SupervisedData) -> bool:
    """Return whether the omnibus test, which corrects over regions and connections, rejects."""
    p = result.findings.graph_difference_p
    return p is not None and p <= SIGNIFICANCE_LEVEL


def _describe_associations(result: SupervisedData) -> Iterator[str]:
    column, findings = result.options.target, result.findings
    test = f"omnibus p = {format_p_value(findings.graph_difference_p)}"
    if not is_association_significant(result):
        yield f"The connectomes were not significantly associated with {column} ({test})."
    else:
        edge_count = len(select_significant(result.graph_edges))
        yield (
            f"The connectomes were associated with {column} ({test}); {edge_count:,} of the "
            "directed connections pass the family-wise correction."
        )
        yield from _describe_regions(result) if findings.views else ()
    if find_unbeaten_reference(result):
        yield "BrainGNN's kept regions and learned graphs are no evidence about the brain."


def _describe_regions(result: SupervisedData) -> Iterator[str]:
    names = [
        part.qualify_text(region)
        for part in list_atlas_parts(result)
        for region in part.select_significant_regions()["region"]
    ]
    if names:
        yield (
            f"After family-wise correction, {len(names):,} of {len(result.regions):,} regions were "
            f"associated with {result.options.target}: {format_list(names, MAX_NAMED_REGIONS)}."
        )
    else:
        yield "No single region was significant after family-wise correction."
