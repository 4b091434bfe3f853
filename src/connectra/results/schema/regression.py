"""The options, findings and tables of `regress`."""

from typing import Literal

import pandas as pd
from msgspec import Struct, field

from connectra.options import RegressionOptions
from connectra.results.schema.contrasts import ContrastSpec
from connectra.results.schema.families import FamilySpec
from connectra.results.storage import Result


class EffectSpec(Struct, frozen=True):
    """One comparison that is tested on the correlations.

    It is a level against the reference level, a slope, a whole curve, or a pair of levels.
    """

    name: str  # its `term` in the tables of mean connectivity, network pairs, regions and clusters
    term: str  # the tested term to which it belongs
    column: str  # its `term` in edges.tsv; a curve's first column
    contrast: ContrastSpec
    is_pairwise: bool = False


class Imbalance(Struct, frozen=True):
    """A site or motion `column` that the model omits and that is associated with a tested one."""

    kind: str  # "site" or "motion"
    column: str
    term: str  # the tested column of the participants table
    p: float


class RandomLevel(Struct, frozen=True):
    """One level of the nested random effects, which are pooled over the tested edges."""

    name: str  # its column, or "participant" or "group" if it was inferred
    unit_count: int
    variance_share: float  # of the residual variance, in a model of random intercepts
    slopes: list[str]  # the terms that have a random slope


class RegressionFindings(Struct, frozen=True, kw_only=True):
    """What `regress` determined from the data, apart from its tables."""

    terms: dict[str, list[str]]  # the design columns of each tested term
    contrasts: dict[str, str]  # the difference that `delta_r` measures, by design column
    adjusted: list[str]  # the adjustment terms
    estimated: str = "before"  # or "after" ComBat, for the effect sizes
    splines: list[str] = []  # those of them that are splines
    length_handling: str | None  # how unequal scan lengths were handled, as a sentence
    block_limit: int | None  # maximum edges per precision block; None if not limiting
    stability_threshold: float | None  # minimum selection frequency of a stable edge
    groups: int | None  # number of independent groups; None if every scan is independent
    random_effects: list[RandomLevel] = []  # outermost first
    # For each term that varies within and between persons, its estimate's weight on the former.
    within_shares: dict[str, float] = {}
    contrast_specs: dict[str, ContrastSpec] = field(default_factory=dict)  # `contrasts` as data
    effects: list[EffectSpec] = field(default_factory=list)
    networks: dict[str, list[str]] = field(default_factory=dict)  # regions by functional network
    network_source: Literal["atlas", "communities"] | None = None
    seed_regions: list[str] = []  # the regions that the option of this name selected
    tested_edge_count: int | None = None
    tfce_exponents: tuple[float, float] | None = None  # of the extent and of the height
    group_column: str | None = None  # divides the demographics and the group means
    site_column: str | None = None
    motion_column: str | None = None
    families: list[FamilySpec] = []  # of all responses, in the order of the report
    is_motion_checked: bool = True  # whether the participants table was searched for motion
    refits_keep_blocks: bool = True  # whether refits reuse the fit's blocks of dependent edges
    imbalances: list[Imbalance] = field(default_factory=list)

    @property
    def has_correlation_tests(self) -> bool:
        """Whether edges.tsv has the tests of the correlations."""
        return any(family.table == "edges" for family in self.families)


class RegressionData(Result[RegressionOptions, RegressionFindings]):
    """The stored contents of a `regress` result."""

    kind = "regress"
    options_type, findings_type = RegressionOptions, RegressionFindings

    covariates: pd.DataFrame
    edges: pd.DataFrame
    edge_pairs: pd.DataFrame
    mean_connectivity: pd.DataFrame
    network_pairs: pd.DataFrame
    regions: pd.DataFrame
    clusters: pd.DataFrame  # only with the option `cluster`
    graph_measures: pd.DataFrame  # only with the option of that name, as is `scan_measures`
    scan_measures: pd.DataFrame
    demographics: pd.DataFrame

    @property
    def measure_name(self) -> str:
        """What a tested edge measures: "correlation" or "partial correlation"."""
        return "partial correlation" if self.options.measure == "partial" else "correlation"
