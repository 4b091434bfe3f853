"""The notes that `classify` and `decode` store about the choices that they made."""

from collections.abc import Iterator, Sequence

import numpy as np

from connectra._utils.text import format_truncated_list
from connectra.evaluation.splits import Fold
from connectra.workflows.supervised.sample import SupervisedSample


def iter_notes(sample: SupervisedSample, folds: Sequence[Fold]) -> Iterator[str]:
    """Yield one sentence per choice. `folds` are those that were scored."""
    lengths, control, options = sample.cohorts.first.lengths, sample.length_control, sample.options
    yield from sample.design.notes if sample.design else ()
    yield from sample.structure.notes
    columns = sample.structure.site_columns
    if columns.site is not None:
        scoring = ", and scans were compared within a site" if options.holdout is None else ""
        yield (
            f"Site (column {columns.site}) was regressed out{scoring}. The site option "
            "overrides this."
        )
    if columns.repetition_time is not None:
        yield (
            f"The repetition time (column {columns.repetition_time}) differs between scans, so "
            "each value was treated as a site. Setting the site option to none overrides this."
        )
    if control.cropped_length is not None:
        yield (
            "Scan length is associated with the target, so every series was cropped to "
            f"{control.cropped_length:,} volumes."
        )
    if control.is_adjusted:
        yield "Usable scan lengths differ, so 1/length was regressed out."
    if (bin_count := sample.scored_blocks.length_bin_count) > 1:
        yield (
            "Scan length is associated with the target, so scans were compared within "
            f"{bin_count} quantile bins of length."
        )
    if sample.shrinkage:
        yield f"Every connectome was shrunk towards the identity by {sample.shrinkage:.3g}."
    if options.architecture == "paper" and lengths is not None and np.ptp(lengths):
        yield (
            "The paper architecture requires one length, so it cropped the scans to the shortest "
            f"training scan (lengths are {lengths.min():,} to {lengths.max():,} volumes)."
        )
    first_trial = [fold for fold in folds if fold.trial == 1]
    if (sites := sample.read_levels(options.harmonize)) is not None:
        new_count = sum(np.sum(~np.isin(sites[f.test], sites[f.train])) for f in first_trial)
        if new_count:
            yield (
                f"{new_count:,} held-out scans are from a level of {options.harmonize} that their "
                "training scans lack, and were not harmonised."
            )
    if names := [str(fold.name) for fold in first_trial if not np.ptp(sample.labels.y[fold.test])]:
        yield (
            "These folds have one value of the target and do not contribute to the scores: "
            f"{format_truncated_list(names, 20)}."
        )
