"""The results: entropies with their standard errors, and what follows from them."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.special import logsumexp
from sklearn.utils import Bunch

from dostk._core.archive import archived
from dostk._core.checks import check_int, check_option, name_runs
from dostk._core.simd import Array


class _Entropies:
    """What the one- and two-dimensional results share."""

    entropy: Array
    entropy_se: Array
    n_weights: int

    def _freeze(self, n_dimensions: int) -> None:
        check_int("n_weights", self.n_weights)
        for name in ("entropy", "entropy_se", "counts"):
            if getattr(self, name, None) is not None:
                array = np.array(getattr(self, name), np.int64 if name == "counts" else np.float64)
                if array.ndim != n_dimensions or array.shape != np.shape(self.entropy):
                    raise ValueError(
                        f"{name} must have {n_dimensions} dimension(s) and the shape of entropy, "
                        f"got shape {array.shape}."
                    )
                array.flags.writeable = False
                object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[Any, ...]:
        this: Any = self
        return type(self), tuple(getattr(self, field.name) for field in fields(this))

    @property
    def energies(self) -> Array:
        """The numbers of errors, from 0 to the number of rows."""
        return np.arange(len(self.entropy))

    @property
    def log_probability(self) -> Array:
        """The log of the share of all networks."""
        return self.entropy - self.n_weights * math.log(2)

    @property
    def probability(self) -> Array:
        """The share of all networks."""
        return np.exp(self.log_probability)

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict per level or cell, ready for ``pandas.DataFrame``."""
        axes = ["energy", getattr(self, "observable", "")][: self.entropy.ndim]
        columns = dict(zip(axes, np.indices(self.entropy.shape), strict=True))
        for name in ("entropy", "entropy_se", "log_probability", "probability", "counts"):
            if getattr(self, name, None) is not None:
                columns[name] = getattr(self, name)
        rows = zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    @property
    def min_energy(self) -> int:
        """The lowest level found. Sampling cannot prove that lower ones are empty."""
        found = np.nonzero(np.isfinite(self.entropy))[0]
        if not len(found):
            raise ValueError("No network was found in energy_range, so there is no lowest level.")
        return int(found[0])


@archived("DensityOfStates")
@dataclass(frozen=True, eq=False, repr=False)
class DensityOfStates(_Entropies):
    """How many weight configurations make each number of errors. Immutable.

    All arrays are indexed by the energy E, from 0 to the number of rows.

    Parameters
    ----------
    entropy : ndarray of shape (n_samples + 1,)
        The log of the number of networks, in nats; the numbers sum to ``2**n_weights``. It is
        ``-inf`` where nothing was found, and NaN outside the ``energy_range`` of the run.
    entropy_se : ndarray of shape (n_samples + 1,)
        Its standard error. It is 0 for exact results, ``inf`` for levels that an unfinished run
        has not measured, and NaN where a sampled entropy is not finite or the schedule is classic.
    n_weights : int
        The number of ±1 weights.
    counts : ndarray of shape (n_samples + 1,) or None
        The numbers themselves, if they are exact.

    Examples
    --------
    >>> from dostk import ExactDoS
    >>> dos = ExactDoS().fit([[1, 0, 0], [0, 1, 0]], [0, 1]).dos_
    >>> dos.counts, dos.mean, dos.peak_energies
    (array([2, 4, 2]), 1.0, array([1]))
    """

    entropy: Array
    entropy_se: Array
    n_weights: int
    counts: Array | None = None

    def __post_init__(self) -> None:
        self._freeze(1)

    def __repr__(self) -> str:
        kind = "sampled" if self.counts is None else "exact"
        return f"<DensityOfStates: {len(self.entropy) - 1} rows, {self.n_weights} weights, {kind}>"

    def _whole(self, what: str) -> Array:
        """Return the probabilities, which must all be known."""
        missing = np.flatnonzero(np.isnan(self.entropy))
        if len(missing):
            raise ValueError(
                f"{what} needs every level, but energy_range left out {name_runs(missing)}. "
                "Fit again with energy_range=None."
            )
        weights = np.exp(self.entropy - self.entropy.max())
        return np.asarray(weights / weights.sum())

    @property
    def mean(self) -> float:
        """The mean number of errors over all networks."""
        return float(np.sum(self._whole("mean") * self.energies))

    @property
    def std(self) -> float:
        """The standard deviation of the number of errors over all networks."""
        return math.sqrt(np.sum(self._whole("std") * (self.energies - self.mean) ** 2))

    @property
    def peak_energies(self) -> Array:
        """The energies of the peaks, in increasing order.

        A peak is at least 1% as high as the highest, and the dip between it and any higher peak
        is more than four standard errors deep. Empty levels are skipped, and a flat top is
        reported once, at its lowest energy.
        """
        self._whole("peak_energies")
        levels = np.flatnonzero(np.isfinite(self.entropy))
        entropy, se = self.entropy[levels], np.nan_to_num(self.entropy_se[levels], nan=0.03)
        padded = np.pad(entropy, 1, constant_values=-np.inf)
        tops = (entropy >= np.maximum(padded[:-2], padded[2:])) & (
            entropy >= entropy.max() - math.log(100)
        )

        def stands_apart(top: int, other: int) -> bool:
            first, last = sorted((top, other))
            dip = first + int(np.argmin(entropy[first : last + 1]))
            return bool(entropy[top] - entropy[dip] > 4 * min(math.hypot(se[top], se[dip]), 1e9))

        peaks: list[int] = []
        for top in sorted(np.flatnonzero(tops).tolist(), key=lambda index: -entropy[index]):
            if all(stands_apart(top, other) for other in peaks):
                peaks.append(top)
        return levels[sorted(peaks)]

    def gaussian_fit(self) -> Bunch:
        """Fit a normal density to ``probability`` by least squares.

        Returns
        -------
        Bunch
            ``mean``, ``std``, and ``r2``, the coefficient of determination.
        """
        probability = self._whole("gaussian_fit")
        if self.std == 0:
            return Bunch(mean=self.mean, std=0.0, r2=1.0)

        def residuals(parameters: Array) -> Array:
            mean, std = parameters
            bell = np.exp(-0.5 * ((self.energies - mean) / std) ** 2)
            return np.asarray(bell / (std * math.sqrt(2 * math.pi)) - probability)

        start = [self.mean, max(self.std, 0.1)]
        fit = least_squares(residuals, start, bounds=([-np.inf, 0.01], np.inf), gtol=1e-14)
        variation = np.sum((probability - probability.mean()) ** 2)
        r2 = 1 - np.sum(fit.fun**2) / variation if variation else math.nan
        return Bunch(mean=float(fit.x[0]), std=float(fit.x[1]), r2=float(r2))

    def thermodynamics(self, beta: ArrayLike) -> Bunch:
        """Average over networks with the Gibbs weight ``exp(-beta * E)``.

        Parameters
        ----------
        beta : float or array-like
            Finite inverse temperatures.

        Returns
        -------
        Bunch
            Each shaped like ``beta``: ``log_partition`` (ln Z), ``energy`` (the mean of E),
            ``heat_capacity`` (``beta**2`` times its variance) and ``entropy``
            (``ln Z + beta * energy``).
        """
        self._whole("thermodynamics")
        betas = np.asarray(beta, np.float64)
        if not np.isfinite(betas).all():
            raise ValueError(f"beta must be finite, got {beta!r}.")
        levels = np.flatnonzero(np.isfinite(self.entropy))
        # Counting from the dominant end keeps the entropy accurate at any beta.
        origin = np.where(betas < 0, levels[-1], levels[0])
        excess = levels - origin[..., None]
        log_weights = self.entropy[levels] - betas[..., None] * excess
        log_total = logsumexp(log_weights, axis=-1)
        weights = np.exp(log_weights - log_total[..., None])
        mean = np.sum(weights * excess, axis=-1)
        variance = np.sum(weights * (excess - mean[..., None]) ** 2, axis=-1)
        return Bunch(
            log_partition=log_total - betas * origin,
            energy=mean + origin,
            heat_capacity=betas * (betas * variance),
            entropy=log_total + betas * mean,
        )


@archived("JointDensityOfStates")
@dataclass(frozen=True, eq=False, repr=False)
class JointDensityOfStates(_Entropies):
    """How many networks have each pair of training errors and a second value. Immutable.

    Parameters
    ----------
    entropy : ndarray of shape (n_train + 1, n_values)
        The log of the number of networks in each cell; ``-inf`` and NaN as in
        :class:`DensityOfStates`.
    entropy_se : ndarray of shape (n_train + 1, n_values)
        Its standard error.
    n_weights : int
        The number of ±1 weights.
    observable : {"test_errors", "distance"}
        What the second axis counts.
    marginal : DensityOfStates
        The sum over the second axis, with its own standard errors.
    """

    entropy: Array
    entropy_se: Array
    n_weights: int
    observable: str
    marginal: DensityOfStates

    def __post_init__(self) -> None:
        self._freeze(2)
        check_option("observable", self.observable, ("test_errors", "distance"))

    def __repr__(self) -> str:
        return f"<JointDensityOfStates: errors × {self.observable}, shape {self.entropy.shape}>"

    @property
    def values(self) -> Array:
        """The values along the second axis, from 0."""
        return np.arange(self.entropy.shape[1])
