"""Selection of the scans and the confounds of `classify` and `decode`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.connectome.estimation import REPAIRED_EIGENVALUE
from connectra.data.cohort import Cohort
from connectra.data.exclusions import ExclusionCode
from connectra.data.groups import list_group_columns
from connectra.data.nuisance import find_motion_column
from connectra.data.sites import NO_SITE, SiteColumns, read_levels, strip_repetition_times
from connectra.data.structure import SampleStructure, resolve_structure
from connectra.data.suspects import ColumnScreen
from connectra.design.columns import parse_factor, parse_variable
from connectra.design.formula import iter_column_names
from connectra.design.matrix import Design, DesignSpec, build_design, build_design_matrix
from connectra.evaluation.confounds import Confounds, build_confound_matrix
from connectra.exceptions import InputError
from connectra.features.scans import Scans, prepare_scans
from connectra.models.registry import NUISANCE_MODEL
from connectra.options import SupervisedOptions
from connectra.targets.base import Target
from connectra.targets.continuous import ContinuousTarget
from connectra.targets.labels import Labels
from connectra.workflows.supervised.atlases import AtlasCohorts
from connectra.workflows.supervised.blocks import (
    Blocks,
    drop_column,
    find_validation_blocks,
)
from connectra.workflows.supervised.holdout import (
    check_disjoint_groups,
    find_held_out_scans,
    select_rows,
)
from connectra.workflows.supervised.lengths import LengthControl, choose_length_control


@dataclass(frozen=True)
class SupervisedSample:
    """The scans to analyse. Every array has one row per scan.

    The scans of a holdout have no part in `design`, `length_control`, `shrinkage` or the choice
    of the site columns.

    Attributes
    ----------
    cohorts : AtlasCohorts
        The scans that have every required value, cropped if `length_control` requires it.
    options : SupervisedOptions
    structure : SampleStructure
        The persons, groups, sites, lengths and repetition times.
    labels : Labels
        The target, groups and comparison blocks.
    is_held_out : ndarray of bool
        The scans of the holdout.
    design : Design or None
        The design of the adjustment formula.
    motion_column : str or None
        The column of the participants table that contains head motion.
    length_control : LengthControl
        How scan length is removed.
    scored_blocks : Blocks
        The blocks of the scans that are scored.
    shrinkage : float or None
        The intensity for all folds, or None if each estimates it from its training series.
    """

    cohorts: AtlasCohorts
    options: SupervisedOptions
    structure: SampleStructure
    labels: Labels
    is_held_out: np.ndarray
    design: Design | None
    motion_column: str | None
    length_control: LengthControl
    scored_blocks: Blocks
    shrinkage: float | None

    @property
    def site_column(self) -> str | None:
        """The column that reports name as the site."""
        return self.structure.site_columns.name

    @property
    def training_rows(self) -> np.ndarray:
        """The indices of the scans outside the holdout."""
        return np.flatnonzero(~self.is_held_out)

    @property
    def design_spec(self) -> DesignSpec:
        """The terms of the adjustment formula."""
        return self.design.spec if self.design else []

    def read_levels(self, column: str | None) -> np.ndarray | None:
        """Return each scan's level of `column` as a string, or None without a column."""
        return None if column is None else read_levels(self.cohorts.first.participants, column)

    def prepare_scans(self) -> Scans:
        """Return the input of the models."""
        return prepare_scans(
            self.cohorts.by_name,
            self.options.device,
            sites=self.read_levels(self.options.harmonize),
            repetition_times=self.structure.repetition_times,
            ids=self.cohorts.first.ids,
        )

    def build_confounds(self) -> Confounds | None:
        """Return the formula's columns, the site and the scan length, or None without any."""
        has_length = self.length_control.is_adjusted
        lengths = self.structure.lengths if has_length else None
        matrix = self._append_sites(self._build_covariates(), lengths)
        if (sites := self.structure.sites) is None:
            # Like a new site, a left-out value of a formula's factor has no coefficient.
            sites = self.read_levels(self.options.leave_out)
        return Confounds(matrix, sites, has_length) if matrix.size else None

    def build_nuisances(self) -> dict[str, np.ndarray]:
        """Return the columns (n_scans, n_columns) of each nuisance-only model."""
        cohort, rows = self.cohorts.first, self.training_rows
        nuisances = {"confounds": self._build_covariates()} if self.design else {}
        if cohort.lengths is not None and np.ptp(cohort.lengths[rows]):
            nuisances["scan_length"] = np.column_stack([cohort.lengths, 1 / cohort.lengths])
        motion = np.empty((len(cohort), 0))
        if self.motion_column is not None:
            values = parse_variable(cohort.participants, self.motion_column)
            motion = values.fillna(values.iloc[rows].median()).to_numpy()[:, None]
        if self.motion_column is not None or self.site_column is not None:
            nuisances[NUISANCE_MODEL] = self._append_sites(motion)
        return nuisances

    def _list_training_sites(self) -> tuple[np.ndarray | None, list[str]]:
        sites = self.structure.sites
        return sites, [] if sites is None else np.unique(sites[self.training_rows]).tolist()

    def _build_covariates(self) -> np.ndarray:
        table, site_column = self.cohorts.first.participants, self.structure.site_columns.site
        return build_covariates(self.design_spec, table, site_column, *self._list_training_sites())

    def _append_sites(self, columns: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        return build_confound_matrix(columns, *self._list_training_sites(), lengths)


def build_covariates(
    spec: DesignSpec,
    table: pd.DataFrame,
    site_column: str | None,
    sites: np.ndarray | None,
    training_sites: list[str],
) -> np.ndarray:
    """Return the columns (n_scans, n_columns) of the formula `spec`, which may contain the site."""
    if site_column and sites is not None and not (is_known := np.isin(sites, training_sites)).all():
        # The formula needs a known level. `ConfoundSummary.adapt_matrix` overwrites its columns.
        levels = strip_repetition_times(np.where(is_known, sites, training_sites[0]).tolist())
        table = table.assign(**{site_column: levels})
    return build_design_matrix(spec, table)


def exclude_missing(cohorts: AtlasCohorts, column: str) -> AtlasCohorts:
    """Return `cohorts` without the scans that have no value in `column`."""
    rows = np.flatnonzero(parse_factor(cohorts.first.participants, column).isna()).tolist()
    reasons = dict.fromkeys(rows, f"{column} is missing")
    return cohorts.exclude_rows(reasons, ExclusionCode.MISSING_VALUE)


def build_sample(
    cohorts: AtlasCohorts, target: Target, options: SupervisedOptions
) -> SupervisedSample:
    """Exclude the scans that lack a required value, and determine the confounds of the rest."""
    cohorts = _exclude_incomplete(cohorts, options)
    cohort = cohorts.first
    y = target.encode_column(cohort.participants, options.target)
    is_held_out = find_held_out_scans(cohort, options.holdout)
    training, training_y = select_rows(cohort, ~is_held_out), y[~is_held_out]
    _check_variation(training_y, options.target, "training scans" if options.holdout else "scans")
    response = target.build_response(training_y)
    design = _build_training_design(training, response, options)
    site_columns = _resolve_site_columns(training, options)
    structure = resolve_structure(cohort, options.groups, site_columns)
    if structure.groups is not None:
        check_disjoint_groups(cohort.ids, structure.groups, is_held_out)

    _check_unused_columns(training, structure.take_rows(~is_held_out), response, design, options)
    site_codes = site_columns.encode_sites(training.participants)
    control = choose_length_control(training, response, site_codes)
    if (length := control.cropped_length) is not None:
        cohorts = cohorts.transform_each(lambda cohort: cohort.crop_series(length))
        if len(cohorts.first) < len(cohort):  # a region can be constant in the remaining volumes
            sample = build_sample(cohorts, target, options)
            return replace(
                sample, length_control=replace(sample.length_control, cropped_length=length)
            )
        structure = replace(structure, lengths=cohorts.first.lengths)
    scored_blocks = Blocks(control.blocks, site_columns.name, control.bin_count)
    codes = np.zeros(len(y), dtype=int)
    codes[~is_held_out] = control.blocks
    if options.holdout is not None:
        held_out = select_rows(cohorts.first, is_held_out)
        _check_variation(y[is_held_out], options.target, "scans of the holdout")
        columns = _resolve_site_columns(held_out, options)
        held_out_structure = replace(
            structure.take_rows(is_held_out),
            site_columns=columns,
            sites=columns.read_labels(held_out.participants),
        )
        response = target.build_response(y[is_held_out])
        scored_blocks = find_validation_blocks(
            held_out, held_out_structure, response, options.target, options.site
        )
        codes[is_held_out] = codes.max() + 1 + scored_blocks.codes
    sample = SupervisedSample(
        cohorts=cohorts,
        options=options,
        structure=structure,
        labels=Labels(y, structure.groups, target, codes if np.ptp(codes) else None),
        is_held_out=is_held_out,
        design=design,
        motion_column=find_motion_column(drop_column(training.participants, options.target)),
        length_control=control,
        scored_blocks=scored_blocks,
        shrinkage=_choose_shrinkage(cohorts, ~is_held_out),
    )
    if not isinstance(target, ContinuousTarget):
        return sample
    covariates = sample.build_nuisances().get("confounds")
    labels = replace(sample.labels, sites=structure.sites, confounds=covariates)
    return replace(sample, labels=labels)


def _resolve_site_columns(cohort: Cohort, options: SupervisedOptions) -> SiteColumns:
    table = drop_column(cohort.participants, options.target)
    if options.site is not None and options.site.casefold() == options.target.casefold():
        return SiteColumns(options.site)  # rejected when no block has two values of the target
    return SiteColumns.from_table(table, options.site, options.harmonize)


def _check_unused_columns(
    training: Cohort,
    structure: SampleStructure,
    response: np.ndarray,
    design: Design | None,
    options: SupervisedOptions,
) -> None:
    """Raise `InputError` if a column that no option names behaves like a site or a scan length."""
    nodes = [node for term in design.spec for node in term.values()] if design else []
    used = [name for node in nodes for name in iter_column_names(node)]
    used += filter(None, [options.target, options.leave_out, options.harmonize])
    used += list_group_columns(options.groups, training.participants)
    covariates = design.matrix if design else response[:, :0]
    screen = ColumnScreen(training, structure, response, covariates, used)
    screen.check_lengths()
    if options.site is None and (suspect := screen.find_site()):
        raise InputError(
            f"Column '{suspect[0]}' appears to be a site, and is associated with "
            f"'{options.target}' (p = {suspect[1]:.1g}), so a model could predict the target from "
            f"it. Set `site={suspect[0]}` if it describes the acquisition. If it is a trait, add "
            f"it to `adjust`, or set `site={structure.site_columns.site or NO_SITE}` to ignore it.",
            *("site", "adjust"),
        )


def _exclude_incomplete(cohorts: AtlasCohorts, options: SupervisedOptions) -> AtlasCohorts:
    for column in filter(None, [options.target, options.leave_out, options.harmonize]):
        cohorts = exclude_missing(cohorts, column)
    if not options.adjust:
        return cohorts
    design = build_design(cohorts.first.participants, None, options.adjust, ids=cohorts.first.ids)
    return cohorts.exclude_rows(design.excluded, ExclusionCode.MISSING_VALUE)


def _check_variation(y: np.ndarray, column: str, scans: str) -> None:
    if not np.ptp(y):
        raise InputError(f"Column '{column}' is constant among the {len(y):,} usable {scans}.")


def _build_training_design(
    training: Cohort, response: np.ndarray, options: SupervisedOptions
) -> Design | None:
    """Return the design of `adjust`. Raise if it or `harmonize` determines the target."""
    table, design = training.participants, None
    if options.harmonize is not None:
        indicators = pd.get_dummies(read_levels(table, options.harmonize)).to_numpy(float)
        _check_collinearity(indicators, response, options.target, "harmonize", [options.harmonize])
    if options.adjust:
        design = build_design(table, None, options.adjust, ids=training.ids, spline_columns=table)
        terms = [":".join(term) for term in design.spec]
        _check_collinearity(design.matrix, response, options.target, "adjust", terms)
    return design


def _check_collinearity(
    columns: np.ndarray, response: np.ndarray, target: str, parameter: str, terms: list[str]
) -> None:
    residuals = remove_confounds(response, columns, fit_confounds(response, columns))
    if residuals.var() < 1e-9 * response.var():
        raise InputError(
            f"'{target}' is wholly determined by `{parameter}` ({format_truncated_list(terms)}), "
            "so nothing would be left to predict. Remove the term that determines it.",
            parameter,
        )


def _choose_shrinkage(cohorts: AtlasCohorts, is_training: np.ndarray) -> float | None:
    """Return a constant intensity, or None if each fold estimates it from its training series.

    A cohort's own intensity depends on its worst-conditioned matrix, which may be held out, and a
    saved model may be given a worse one. So it is rounded to a positive multiple of a constant.
    """
    first = cohorts.first
    if first.fixed_shrinkage is not None:
        return first.fixed_shrinkage
    if all(c.has_series and c.estimator == "shrinkage" for c in cohorts.by_name.values()):
        return None
    intensity = max(select_rows(c, is_training).shrinkage for c in cohorts.by_name.values())
    return REPAIRED_EIGENVALUE * max(1, round(intensity / REPAIRED_EIGENVALUE))
