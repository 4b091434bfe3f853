"""Selection of the tested edges by the option `seed_regions`."""

import numpy as np

from connectra.connectome.edge_set import EdgeSet
from connectra.data.cohort import Cohort
from connectra.data.filters import match_regions
from connectra.exceptions import InputError


def select_tested_edges(cohort: Cohort, condition: str | None) -> EdgeSet:
    """Return the edges of the regions whose rows of the atlas meet `condition`; by default all."""
    if condition is None:
        return EdgeSet(len(cohort.regions))
    try:
        seeds = np.flatnonzero(match_regions(condition, cohort.atlas, "seed_regions"))
    except InputError as error:
        for row in cohort.exclusions.query("kind == 'region'").itertuples():
            if f"'{row.name}'" in str(error):
                message = f"`seed_regions` names {row.name}, which was excluded: {row.reason}."
                raise InputError(message, "seed_regions") from None
        raise
    return EdgeSet(len(cohort.regions), tuple(seeds.tolist()))
