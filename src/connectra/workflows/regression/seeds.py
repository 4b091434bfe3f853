"""Selection of the tested edges by the option `seed_regions`."""

import numpy as np

from connectra.connectome.edge_set import EdgeSet
from connectra.data.cohort import Cohort
from connectra.design.expressions import evaluate_condition
from connectra.exceptions import InputError


def select_tested_edges(cohort: Cohort, condition: str | None) -> EdgeSet:
    """Return the edges of the regions whose rows of the atlas meet `condition`; by default all."""
    if condition is None:
        return EdgeSet(len(cohort.regions))
    seeds = np.flatnonzero(evaluate_condition(condition, cohort.atlas, "seed_regions"))
    if not len(seeds):
        raise InputError(
            f'`seed_regions` is "{condition}", which matches none of the {len(cohort.regions):,} '
            f"analysed regions. Their names start with {', '.join(cohort.regions[:3])}.",
            "seed_regions",
        )
    return EdgeSet(len(cohort.regions), tuple(seeds.tolist()))
