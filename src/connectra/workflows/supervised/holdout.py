"""The division of a cohort into training scans and a holdout for external validation."""

import numpy as np

from connectra.data.cohort import Cohort
from connectra.data.exclusions import ExclusionCode
from connectra.design.expressions import evaluate_condition
from connectra.exceptions import InputError
from connectra.options import SupervisedOptions
from connectra.workflows.supervised.atlases import AtlasCohorts


def prepare_holdout(cohorts: AtlasCohorts, options: SupervisedOptions) -> AtlasCohorts:
    """Keep the regions that pass quality control in the training scans, as `predict` would.

    A scan for which a missing value leaves the condition undecided is excluded.
    """
    if options.holdout is None:
        return cohorts
    for name, default in {"leave_out": None, "train_per_class": None, "trials": 1}.items():
        if getattr(options, name, default) != default:
            raise InputError(
                f"`holdout` trains once on all other scans, so it excludes `{name}`. Remove one.",
                *("holdout", name),
            )
    find_held_out_scans(cohorts.first, options.holdout)
    complement = f"not ({options.holdout})"

    def select_training_regions(cohort: Cohort) -> Cohort:
        regions = cohort.filter(complement).regions
        return cohort if regions == cohort.regions else cohort.select_regions(regions)

    is_training = evaluate_condition(complement, cohorts.first.participants, "holdout")
    if not is_training.any():
        raise InputError("`holdout` leaves no scan for training.", "holdout")
    cohorts = cohorts.transform_each(select_training_regions)
    is_decided = evaluate_condition(complement, cohorts.first.participants, "holdout")
    is_decided = is_decided | find_held_out_scans(cohorts.first, options.holdout)
    reason = f"a missing value leaves {options.holdout} undecided"
    reasons = dict.fromkeys(np.flatnonzero(~is_decided).tolist(), reason)
    return cohorts.exclude_rows(reasons, ExclusionCode.MISSING_VALUE)


def find_held_out_scans(cohort: Cohort, holdout: str | None) -> np.ndarray:
    """Return the mask (n_scans,) of the scans for which `holdout` is true."""
    if holdout is None:
        return np.zeros(len(cohort), dtype=bool)
    is_held_out = evaluate_condition(holdout, cohort.participants, "holdout")
    if is_held_out.all():
        raise InputError("`holdout` leaves no scan for training.", "holdout")
    if not is_held_out.any():
        raise InputError(
            f"`holdout` is empty: {holdout} is true for none of the {len(cohort):,} usable scans.",
            "holdout",
        )
    return is_held_out


def check_disjoint_groups(ids: list[str], groups: np.ndarray, is_held_out: np.ndarray) -> None:
    """Raise `InputError` if one of `groups` (n_scans,) has both training and held-out scans."""
    shared = np.intersect1d(groups[is_held_out], groups[~is_held_out])
    if len(shared):
        is_member = groups == shared[0]
        held_out, training = (ids[np.argmax(is_member & m)] for m in (is_held_out, ~is_held_out))
        raise InputError(
            f"A person or group has scans on both sides of `holdout`: {held_out} is held out and "
            f"{training} is not ({len(shared):,} such groups). The validation would not be "
            "independent. Hold out whole groups, exclude one side with `where`, or set "
            "`groups=none` if the scans are independent.",
            *("holdout", "where", "groups"),
        )


def select_rows(cohort: Cohort, mask: np.ndarray) -> Cohort:
    """Return the scans in `mask` (n_scans,), without repeating quality control."""
    reasons = dict.fromkeys(np.flatnonzero(~mask).tolist(), "on the other side of the holdout")
    return cohort.exclude_rows(reasons, ExclusionCode.FILTERED)
