"""The names of the regions that each edge connects."""

import numpy as np
import pandas as pd


def get_edge_regions(regions: list[str], indices: np.ndarray) -> tuple[pd.Index, pd.Index]:
    """Return the region names at both ends of the edges with these `indices`."""
    rows, columns = map(pd.Index(regions).take, np.tril_indices(len(regions), -1))
    return rows.take(indices), columns.take(indices)
