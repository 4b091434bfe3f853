import pytest

from connectra import InputError
from connectra.simulate.cohorts import planted_cohort


@pytest.mark.parametrize("planted", [9, -1, [0, 8], [-1, 2], [3, 3]])
def test_planted_regions_outside_the_atlas_raise(planted):
    with pytest.raises(InputError, match="`planted` must be a count of up to 8 regions"):
        planted_cohort(n_subjects=4, n_regions=8, length=20, planted=planted)
