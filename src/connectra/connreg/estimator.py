"""Connectivity Regression as a scikit-learn estimator."""

from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from connectra.connectome.fisher import from_fisher, to_fisher
from connectra.connreg.model import create_solver, fit_sparse
from connectra.exceptions import InputError


class ConnReg(RegressorMixin, BaseEstimator):
    """Sparse regression of connectomes on covariates, in Fisher space.

    Shapes use n scans, K regions, M = K(K-1)/2 edges, p covariates and q adjustment columns.

    Parameters
    ----------
    method : {"mssl", "slope", "lasso"}, default "mssl"
        "mssl" estimates the coefficients jointly with the precision matrix of the edges. The
        other two fit each edge separately.
    standardize : bool, default True
        Whether mSSL divides each edge by its residual standard deviation. Its priors are not
        scale invariant.
    refit : bool, default False
        Whether the lasso and SLOPE replace the selected coefficients by least-squares estimates.
    random_state : int, RandomState or None, default 0
        Determines the cross-validation folds of the lasso.

    Attributes
    ----------
    coef_ : ndarray of shape (M, p)
        Change in each Fisher edge per unit of each covariate.
    adjust_coef_ : ndarray of shape (M, q)
        The same for the adjustment columns.
    intercept_ : ndarray of shape (M,)
        The Fisher edges when all columns are zero.
    precision_ : scipy.sparse.csr_array of shape (M, M)
        Inverse covariance of the residual edges; diagonal unless `method` is "mssl".
    """

    def __init__(
        self,
        method: str = "mssl",
        standardize: bool = True,
        refit: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.refit = refit
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        adjust: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n, p)
            Penalised covariates, without an intercept.
        y : array-like of shape (n, K, K) or (n, M)
            Correlation matrices or Fisher edges.
        adjust : array-like of shape (n, q), optional
            Unpenalised covariates.
        groups : array-like of shape (n,), optional
            Labels of dependent scans, which the lasso keeps within one fold.

        Returns
        -------
        ConnReg
            The fitted estimator.
        """
        tested = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        edges = _convert_to_edges(y)
        check_consistent_length(tested, edges, adjust, groups)
        if len(constant := np.flatnonzero(np.ptp(tested, axis=0) == 0)):
            raise InputError(f"Column {constant[0]} of X is constant. Remove it.")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        fit, _ = fit_sparse(
            create_solver(self.method, refit=self.refit, standardize=self.standardize, seed=seed),
            tested,
            edges,
            None if adjust is None else check_array(adjust, dtype=np.float64),
            None if groups is None else np.asarray(groups),
        )
        self.coef_, self.adjust_coef_ = fit.coef.T, fit.adjust_coef.T
        self.intercept_, self.precision_ = fit.intercept, fit.precision
        return self

    def predict_edges(self, X: ArrayLike, adjust: ArrayLike | None = None) -> np.ndarray:
        """Predict Fisher edges.

        Parameters
        ----------
        X : array-like of shape (n, p)
            Penalised covariates.
        adjust : array-like of shape (n, q), optional
            Required if it was given to `fit`.

        Returns
        -------
        ndarray of shape (n, M)
        """
        check_is_fitted(self)
        edges = self.intercept_ + validate_data(self, X, reset=False) @ self.coef_.T
        if adjust is not None:
            return edges + check_array(adjust) @ self.adjust_coef_.T
        if self.adjust_coef_.size:
            raise InputError("`adjust` is required, because the model was fitted on it.", "adjust")
        return edges

    def predict(self, X: ArrayLike, adjust: ArrayLike | None = None) -> np.ndarray:
        """Predict connectomes.

        Parameters
        ----------
        X, adjust
            As for `predict_edges`.

        Returns
        -------
        ndarray of shape (n, K, K)
            Positive definite correlation matrices.
        """
        return from_fisher(self.predict_edges(X, adjust))

    def score(self, X: ArrayLike, y: ArrayLike, adjust: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination in Fisher space.

        Parameters
        ----------
        X, y, adjust
            As for `fit`.

        Returns
        -------
        float
            R squared, averaged over the edges.
        """
        return float(r2_score(_convert_to_edges(y), self.predict_edges(X, adjust)))


def _convert_to_edges(y: ArrayLike) -> np.ndarray:
    if y is None:
        raise InputError("ConnReg requires y to be passed, but the target y is None.")
    values = check_array(y, dtype=np.float64, allow_nd=True, input_name="y")
    return to_fisher(values) if values.ndim == 3 else values
