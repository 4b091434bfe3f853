"""The columns that are regressed out of the features, and their values for new scans."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd


class ConfoundSummary(msgspec.Struct, frozen=True):
    """What a model must know about the confounds of its training scans.

    Attributes
    ----------
    means : list of float
        The mean of each confound column.
    sites : list of str
        The sites, in the order of their indicator columns.
    site_level_columns : list of int
        The columns that are constant within each site, and the column of scan length.
    length_range : tuple of float or None
        The range of the last column, if it is the reciprocal of the scan length.
    """

    means: list[float]
    sites: list[str]
    site_level_columns: list[int]
    length_range: tuple[float, float] | None

    def adapt_matrix(self, matrix: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
        """Return the confounds (n_scans, n_confounds) of new scans, without extrapolation.

        A scan from a new site gets the training mean in place of the reference site's values.
        A length is clipped to the training range, and an unknown length (NaN) gets the mean.
        """
        matrix = np.where(np.isnan(matrix), self.means, matrix)
        if self.length_range is not None:
            matrix[:, -1] = matrix[:, -1].clip(*self.length_range)
        if sites is not None:
            columns = np.array(self.site_level_columns, dtype=int)
            new_rows = np.flatnonzero(~np.isin(sites, self.sites))
            matrix[np.ix_(new_rows, columns)] = np.array(self.means)[columns]
        return matrix


@dataclass(frozen=True)
class Confounds:
    """The confounds of every scan.

    Attributes
    ----------
    matrix : ndarray of shape (n_scans, n_confounds)
        The result of `build_confound_matrix`.
    sites : ndarray of str, shape (n_scans,), or None
        The site of each scan.
    has_length : bool
        Whether the last column is the reciprocal of the scan length.
    """

    matrix: np.ndarray
    sites: np.ndarray | None = None
    has_length: bool = False

    def summarize_rows(self, rows: np.ndarray | slice) -> ConfoundSummary:
        """Return the summary of the training `rows`."""
        matrix = self.matrix[rows]
        sites, is_site_level = [], np.zeros(matrix.shape[1], dtype=bool)
        if self.sites is not None:
            sites = np.unique(self.sites[rows]).tolist()
            value_counts = pd.DataFrame(matrix).groupby(self.sites[rows]).nunique().to_numpy()
            is_site_level = (value_counts == 1).all(axis=0)
            # The slope of length is estimated within sites, and does not hold between them.
            is_site_level[-1] |= self.has_length
        last_column = matrix[:, -1].tolist()
        return ConfoundSummary(
            means=matrix.mean(axis=0).tolist(),
            sites=sites,
            site_level_columns=np.flatnonzero(is_site_level).tolist(),
            length_range=(min(last_column), max(last_column)) if self.has_length else None,
        )

    def adapt_test_rows(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Return `matrix` with the `test` rows adapted to a model fitted to the `train` rows."""
        matrix, sites = self.matrix.copy(), None if self.sites is None else self.sites[test]
        matrix[test] = self.summarize_rows(train).adapt_matrix(matrix[test], sites)
        return matrix


def build_confound_matrix(
    covariates: np.ndarray,
    sites: np.ndarray | None,
    site_names: list[str],
    lengths: np.ndarray | None,
) -> np.ndarray:
    """Join the confound columns, in the order that a saved model relies on.

    Parameters
    ----------
    covariates : ndarray of shape (n_scans, n_covariates)
        The design matrix of the adjustment formula. It may have no columns.
    sites : ndarray of str, shape (n_scans,), or None
        The site of each scan.
    site_names : list of str
        The sites that get an indicator column.
    lengths : ndarray of shape (n_scans,), or None
        Usable volumes. The bias of a connectome is proportional to their reciprocal.

    Returns
    -------
    ndarray of shape (n_scans, n_confounds)
        The covariates, the site indicators and the reciprocal length.
    """
    columns = [covariates]
    if sites is not None:
        columns += [sites == name for name in site_names]
    if lengths is not None:
        columns.append(1 / lengths)
    return np.column_stack(columns)
