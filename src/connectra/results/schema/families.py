"""The families of tests that `regress` stores, each described well enough to be reported."""

from msgspec import Struct, field

ESTIMATE_COLUMNS = ("estimate", "ci_low", "ci_high", "t", "p_fwer")


class FamilySpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Tests of one response that share a family-wise correction, a table and a report section.

    Attributes
    ----------
    table : str
        The name of the table, which has one row per effect and member.
    title, description : str
        The heading of the section, and its first paragraph.
    noun : str
        One member, as in "3 of 28 network pairs".
    quantity : str
        What is measured, as in "Difference in r".
    members : dict of str to str
        The columns that identify a member, and their headings. Empty for one value per scan.
    columns : dict of str to str
        The name in the table of each field of the tests.
    has_fixed_members : bool
        Whether all effects have the same members. Clusters, which depend on the effect, do not.
    summary_name : str, optional
        How the summary names the most significant member; a template over `members`. The summary
        quotes the difference of the first family that has this and a significant row.
    scan_key : str, optional
        The `family` of its rows in details/subject_values.tsv, if it has any.
    has_own_report : bool
        Whether its section and its sentences come from its own modules of `reporting`.
    """

    table: str
    title: str
    description: str
    noun: str
    quantity: str
    members: dict[str, str] = {}
    columns: dict[str, str] = field(default_factory=lambda: {c: c for c in ESTIMATE_COLUMNS})
    has_fixed_members: bool = True
    summary_name: str | None = None
    scan_key: str | None = None
    has_own_report: bool = False


_DELTA_R = {"estimate": "delta_r", "ci_low": "delta_r_low", "ci_high": "delta_r_high"}
MEAN = FamilySpec(
    table="mean_connectivity",
    title="Mean connectivity",
    description="Mean connectivity is the average of all of a scan's correlations.",
    noun="mean connectivity",
    quantity="r",
    columns=_DELTA_R | {"t": "t", "d_z": "d_z", "p_fwer": "p_fwer"},
    summary_name="the mean correlation",
    scan_key="mean",
)
NETWORK_PAIRS = FamilySpec(
    table="network_pairs",
    title="Functional networks",
    description="The mean of the edges between two functional networks, or within one, is tested "
    "as one value.",
    noun="network pair",
    quantity="r",
    members={"network_a": "Network", "network_b": "Other network"},
    columns=MEAN.columns | {"q": "q"},
    scan_key="network_pair",
)
REGIONS = FamilySpec(
    table="regions",
    title="Regions",
    description="A region's test combines all of its edges, whatever their direction.",
    noun="region",
    quantity="r",
    members={"region": "Region", "network": "Network"},
    columns={"statistic": "statistic", "p_fwer": "p_fwer"},
)
EDGES = FamilySpec(
    table="edges",
    title="Edges",
    description="An edge is the correlation between two regions. Each one is tested on its own.",
    noun="edge",
    quantity="r",
    members={"region_b": "Region", "region_a": "Other region"},
    columns=_DELTA_R | {name: f"r_{name}" for name in ("t", "effect_size", "d_z", "p_fwer", "q")},
    summary_name="the most significant correlation, between regions {region_b} and {region_a},",
    scan_key="edge",
)
GRAPH_MEASURES = FamilySpec(
    table="graph_measures",
    title="Graph measures",
    description="Each scan's strongest positive edges form binary graphs.",
    noun="graph measure",
    quantity="graph measure",
    members={"measure": "Measure", "region": "Region"},
    has_own_report=True,
)
_CLUSTER_DESCRIPTIONS = {
    "nbs": "A cluster is a connected set of edges whose t statistics pass the threshold in one "
    "direction. Its p-value applies to the cluster as a whole, and to none of its edges.",
    "tfce": "Threshold-free cluster enhancement scores each edge together with the edges connected "
    "to it. A significant score applies to that neighbourhood, and not to the edge on its own.",
}


def list_correlation_families(cluster: str | None) -> list[FamilySpec]:
    """Return the families of the correlations, with those of the statistic `cluster`, if any."""
    families = [MEAN, NETWORK_PAIRS, REGIONS, EDGES]
    if cluster is None:
        return families
    clusters = FamilySpec(
        table="clusters",
        title="Clusters",
        description=_CLUSTER_DESCRIPTIONS[cluster],
        noun="cluster",
        quantity="r",
        members={"cluster": "Cluster"},
        columns={name: name for name in ("sign", "edge_count", "p_fwer")},
        has_fixed_members=False,
    )
    return [*families, clusters]
