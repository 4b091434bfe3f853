"""The findings of `classify` and `decode`. Each `yield` is one sentence."""

from collections.abc import Iterator

from connectra.reporting.atlases import list_atlas_parts
from connectra.reporting.sections.blocks import select_significant
from connectra.reporting.text.common import summarize_sample
from connectra.reporting.text.formatting import (
    format_count,
    format_estimate,
    format_interval,
    format_list,
    format_p_value,
)
from connectra.reporting.text.targets import build_wording, count_classes, get_model_name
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


def _write_headline(result: SupervisedData) -> str:
    row, wording = result.scores.set_index("model").loc["braingnn"], build_wording(result)
    task = wording.describe_task()
    score = f"held-out {wording.format_score(row, result.findings.scored_site_column)}"
    if unbeaten := find_unbeaten_reference(result):
        return f"BrainGNN was no better than {unbeaten} at {task} ({score})."
    beaten = "chance"
    if result.findings.nuisance_difference:
        beaten = get_model_name(result, "motion_site").lower()
    if row[f"{wording.metric}_difference_low"] > 0:
        return (
            f"BrainGNN {wording.describe_task(is_past=True)} better than {beaten} and than the "
            f"best baseline ({score})."
        )
    rank = "worse" if row[f"{wording.metric}_difference_high"] < 0 else "no better"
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
    rows = result.fold_scores.query("model == 'braingnn' and trial == 1")
    if options.leave_out and f"{wording.metric}_low" in rows:
        above = rows["fold"][rows[f"{wording.metric}_low"] > wording.chance].astype(str)
        names = f" ({format_list(above)})" if len(above) else ""
        yield (
            f"BrainGNN's interval is above chance in {len(above):,} of the {len(rows):,} left-out "
            f"values of {options.leave_out}{names}."
        )


def _describe_associations(result: SupervisedData) -> Iterator[str]:
    column, findings = result.options.target, result.findings
    if findings.views:
        names = [
            part.qualify_text(region)
            for part in list_atlas_parts(result)
            for region in part.select_significant_regions()["region"]
        ]
        if names:
            yield (
                f"After family-wise correction, {len(names):,} of {len(result.regions):,} regions "
                f"were associated with {column}: {format_list(names, MAX_NAMED_REGIONS)}."
            )
        else:
            yield f"No region was associated with {column} after family-wise correction."
    if findings.graph_difference_p is not None:
        edge_count = len(select_significant(result.graph_edges))
        yield (
            "The test of all connections together gives p = "
            f"{format_p_value(findings.graph_difference_p)}; {edge_count:,} of the directed "
            "connections pass the family-wise correction."
        )
    if find_unbeaten_reference(result):
        yield "BrainGNN's kept regions and learned graphs are no evidence about the brain."
