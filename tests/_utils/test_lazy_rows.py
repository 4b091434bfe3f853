import numpy as np
import pytest

from connectra._utils.arrays import stack_rows


@pytest.mark.parametrize(
    "rows", [[0, 2, 3, 4], [4, 0, 3, 1, 4], [3, 0], [2, 1], [4, 3], [-1, 0], []]
)
def test_stacked_rows_equal_the_concatenation_in_any_order(rows):
    values, rows = np.arange(10.0).reshape(5, 2), np.array(rows, int)
    np.testing.assert_array_equal(stack_rows(values[:3], values[3:])[rows], values[rows])
