"""The simulation design of the Connectivity Regression paper, section 3."""

from dataclasses import dataclass
from math import isfinite

import numpy as np
from scipy.linalg import toeplitz

from connectra.connectome.fisher import count_regions, from_fisher, to_fisher
from connectra.exceptions import ConvergenceError, InputError

_EFFECT_RANGES = np.array([[0.1, 0.5], [0.5, 1.0], [1.0, 1.5]])
# A few simulated connectomes have eigenvalues below float64 resolution, which are clipped.
_MIN_EIGENVALUE = 1e-14
_MAX_CLIPPED_FRACTION = 0.2  # with more connectomes clipped, effects shrink by over 2%
MAX_REGIONS = 20  # with more, the noise alone causes clipping


@dataclass(frozen=True)
class PaperData:
    """One simulated data set.

    Attributes
    ----------
    covariates : ndarray of shape (n, p)
    edges : ndarray of shape (n, M)
        The observed Fisher edges.
    true_coef : ndarray of shape (p, M)
    """

    covariates: np.ndarray
    edges: np.ndarray
    true_coef: np.ndarray


@dataclass(frozen=True)
class PaperDesign:
    """The settings of a simulation. The defaults are those of the paper.

    Parameters
    ----------
    subjects : int
        The number of participants, n.
    rho : float
        The noise of edges k and l has the correlation ``rho ** abs(k - l)``.
    sparsity : float
        The fraction of edges with any effect, and of covariates that affect such an edge.
    signal : float
        Multiplies every effect.
    draws : int
        The number of normal vectors from which each participant's connectome is estimated.
    regions : int
        The number of regions K, from 3 to 20, giving M = K(K-1)/2 edges.
    covariates : int
        The number of covariates, p.
    null_covariates : int
        The number of covariates whose effects are set to zero.
    dependence : ndarray of shape (M, M), optional
        A correlation matrix of the edges' noise. It overrides `rho` and `regions`.
    """

    subjects: int = 250
    rho: float = 0.5
    sparsity: float = 0.3
    signal: float = 1.0
    draws: int = 1000
    regions: int = 10
    covariates: int = 30
    null_covariates: int = 5
    dependence: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.dependence is not None:
            object.__setattr__(self, "regions", count_regions(len(self.dependence)))
        minimum = self.covariates + 10
        for name, is_valid, expected in (
            ("subjects", minimum <= self.subjects <= 100_000, f"from {minimum} to 100,000"),
            ("rho", -1 < self.rho < 1, "above -1 and below 1"),
            ("sparsity", 0 < self.sparsity <= 1, "above 0 and at most 1"),
            ("signal", isfinite(self.signal) and self.signal > 0, "above 0"),
            ("regions", 3 <= self.regions <= MAX_REGIONS, f"from 3 to {MAX_REGIONS}"),
            ("draws", self.draws > 2 * self.regions, f"above {2 * self.regions}, twice regions"),
            ("null_covariates", 0 <= self.null_covariates <= self.covariates, "at most covariates"),
        ):
            if not is_valid:
                raise InputError(
                    f"`{name}` is {getattr(self, name)}, but must be {expected}.", name
                )

    @property
    def edge_count(self) -> int:
        """The number of edges, M."""
        return self.regions * (self.regions - 1) // 2

    def draw(self, rng: np.random.Generator) -> PaperData:
        """Draw one data set.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of the covariates, effects, noise and sampling error.

        Returns
        -------
        PaperData
        """
        covariates, coef, connectomes = self._draw_population(rng)
        observed = _sample_correlations(connectomes, self.draws, rng)
        return PaperData(covariates, to_fisher(observed, 1), coef)

    def check_conditioning(self) -> None:
        """Raise `InputError` if the effects make many connectomes numerically singular."""
        try:
            connectomes = self._draw_population(np.random.default_rng(0))[2]
            clipped = float(np.mean(np.linalg.eigvalsh(connectomes)[:, 0] < _MIN_EIGENVALUE))
        except ConvergenceError:
            clipped = 1.0
        if clipped > _MAX_CLIPPED_FRACTION:
            raise InputError(
                f"With signal {self.signal:g} and sparsity {self.sparsity:g} on {self.regions} "
                f"regions, {clipped:.0%} of the connectomes are numerically singular, so the "
                "true effects would not reach the data. Lower `signal` or `sparsity`.",
                "signal",
                "sparsity",
            )

    def _draw_population(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        covariates = rng.standard_normal((self.subjects, self.covariates))
        coef = self._draw_coefficients(rng)
        noise = rng.standard_normal((self.subjects, self.edge_count)) @ self._compute_noise_root()
        return covariates, coef, from_fisher(covariates @ coef + noise, 1)

    def _draw_coefficients(self, rng: np.random.Generator) -> np.ndarray:
        active = np.zeros((self.covariates, self.edge_count), dtype=bool)
        per_edge = max(1, round(self.sparsity * self.covariates))
        affected_count = max(1, round(self.sparsity * self.edge_count))
        for edge in rng.permutation(self.edge_count)[:affected_count]:
            active[rng.permutation(self.covariates)[:per_edge], edge] = True
        active[rng.permutation(self.covariates)[: self.null_covariates]] = False
        low, high = _EFFECT_RANGES[rng.permutation(active.sum()) % 3].T
        coef = np.zeros(active.shape)
        coef[active] = self.signal * rng.uniform(low, high)
        return coef

    def _compute_noise_root(self) -> np.ndarray:
        covariance = self.dependence
        if covariance is None:
            covariance = toeplitz(self.rho ** np.arange(self.edge_count))
        values, vectors = np.linalg.eigh(covariance)
        return (vectors * np.sqrt(values.clip(0))) @ vectors.T


def _sample_correlations(
    connectomes: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample the Pearson matrix of `draws` normal vectors from each connectome."""
    # Bartlett decomposition: a standard Wishart matrix is A A' for a lower triangular A with
    # normal entries below the diagonal and chi-distributed entries on it.
    diagonal = np.arange(connectomes.shape[-1])
    bartlett = np.tril(rng.standard_normal(connectomes.shape), -1)
    squares = rng.chisquare(draws - 1 - diagonal, connectomes.shape[:2])
    bartlett[:, diagonal, diagonal] = np.sqrt(squares)
    values, vectors = np.linalg.eigh(connectomes)
    factors = (vectors * np.sqrt(values.clip(_MIN_EIGENVALUE))[:, None, :]) @ bartlett
    factors /= np.linalg.norm(factors, axis=2, keepdims=True)
    return factors @ factors.mT
