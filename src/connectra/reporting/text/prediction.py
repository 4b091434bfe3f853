"""The findings and the methods paragraph of a saved model that `predict` scored."""

from connectra.reporting.text.common import describe_filters, describe_groups, summarize_sample
from connectra.reporting.text.formatting import format_count, format_list
from connectra.reporting.text.supervised import describe_unscored_scans
from connectra.reporting.text.supervised_methods import ARCHITECTURES, describe_scoring, list_blocks
from connectra.reporting.text.targets import TargetWording
from connectra.results.schema.supervised import PredictionData, ScoringFindings


def get_scoring(result: PredictionData) -> tuple[ScoringFindings, TargetWording]:
    """Return how `result` was scored, and the wording for its target."""
    scoring = result.findings.scoring
    assert scoring is not None
    return scoring, TargetWording(
        scoring.target,
        scoring.classes,
        scoring.site_column,
        scoring.adjusted,
        scoring.error_reference,
    )


def summarize_findings(result: PredictionData) -> list[str]:
    """Return the findings as sentences: the headline first and the sample last."""
    (scoring, wording), scores = get_scoring(result), result.scores.iloc[0]
    rank = "better" if wording.is_above_chance(scores) else "not significantly better"
    return [
        f"On {format_count(scoring.scan_count, 'scan')}, the saved model was {rank} than chance at "
        f"{wording.describe_task()} ({wording.format_score(scores)}).",
        wording.describe_errors(scores),
        *describe_unscored_scans(wording, scores, scoring.scan_count),
        "The scores are a validation only if no scan of these participants was used for training.",
        summarize_sample(result, scoring.adjusted),
    ]


def write_methods(result: PredictionData) -> str:
    """Return the methods paragraph, in the past tense of a manuscript."""
    scoring, wording = get_scoring(result)
    sentences = [
        f"We applied a saved model of {scoring.target}, {ARCHITECTURES[scoring.architecture]}, to "
        f"{format_count(result.cohort.subjects, 'scan')} without refitting it, and scored it on "
        f"{scoring.scan_count:,} of them."
    ]
    sentences += describe_filters(result)
    if scoring.adjusted:
        terms = format_list(scoring.adjusted, None)
        sentences.append(f"Confounds ({terms}) were removed with the training coefficients.")
    if scoring.groups:
        sentences.append(f"{describe_groups(scoring.groups, scoring.group_column)}.")
    sentences += describe_scoring(
        wording, list_blocks(scoring.site_column, scoring.length_bin_count)
    )
    return " ".join([*sentences, f"Analyses used connectra {result.record.versions['connectra']}."])
