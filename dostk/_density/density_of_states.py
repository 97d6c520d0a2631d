"""The results: entropies with their standard errors, and what follows from them."""

import html
import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from sklearn.utils import Bunch

from dostk._density.thermodynamics import Spectrum
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_option, check_real, name_runs

QUANTITIES = ("errors", "weighted_errors", "hinge", "log_loss", "squared_error", "loss", "energy")
# The fraction of all states whose energies may be unknown in a mean, and that bins must hold.
MOST_LUMPED, LEAST_HELD = 1e-6, 0.99
UNWEIGHTED = np.zeros(1)  # the beta at which all states count alike


class _Entropies:
    """What the one- and two-dimensional results share."""

    entropy: Array
    entropy_se: Array
    n_weights: int
    energies: Any
    log_volume: Any

    def _freeze(self, n_dimensions: int) -> None:
        check_int("n_weights", self.n_weights)
        types = {"counts": np.int64, "probably_too_low": bool}
        for name in ("entropy", "entropy_se", "entropy_lower_bound", *types):
            if getattr(self, name, None) is not None:
                array = np.array(getattr(self, name), types.get(name, np.float64))
                if array.ndim != n_dimensions or array.shape != np.shape(self.entropy):
                    raise ValueError(
                        f"{name} must have {n_dimensions} dimension(s) and the shape of entropy, "
                        f"got shape {array.shape}."
                    )
                self._set(name, array)

    def _set(self, name: str, value: object) -> None:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        vars(self)[name] = value

    @property
    def log_probability(self) -> Array:
        """The log of the fraction of all states."""
        return self.entropy - self.log_volume

    @property
    def probability(self) -> Array:
        """The fraction of all states."""
        return np.exp(self.log_probability)

    def to_records(self) -> list[dict[str, object]]:
        """Return one dict per level or cell, ready for ``pandas.DataFrame``."""
        levels, *values = np.indices(self.entropy.shape)
        columns = {"energy": self.energies[levels]}
        if (edges := getattr(self, "bin_edges", None)) is not None:
            columns |= {"bin_low": edges[levels], "bin_high": edges[levels + 1]}
        columns |= {getattr(self, "observable", ""): each for each in values}
        names = "entropy", "entropy_se", "log_probability", "probability"
        for name in (*names, "counts", "probably_too_low"):
            if getattr(self, name, None) is not None:
                columns[name] = getattr(self, name)
        rows = zip(*(column.ravel().tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _repr_html_(self) -> str:
        import pandas as pd

        table = pd.DataFrame(self.to_records()).to_html(index=False, max_rows=30, border=0)
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{table}"

    @property
    def min_energy(self) -> Any:
        """The lowest level found, or the middle of that bin. Sampling cannot prove others empty."""
        found = np.nonzero(np.isfinite(self.entropy))[0]
        if not len(found):
            raise ValueError("Nothing was found in energy_range, so there is no lowest level.")
        return self.energies[found[0]].item()


@stored(
    "DensityOfStates",
    "entropy entropy_se n_weights counts energies bin_edges log_volume quantity",
    "approximate entropy_lower_bound probably_too_low _spectrum",
)
@dataclass(frozen=True, eq=False, repr=False)
class DensityOfStates(_Entropies):
    """How many states have each energy: networks by their errors, or a system's states. Immutable.

    All arrays line up with ``energies``. Numbers of errors run from 0, so they index the arrays.

    Parameters
    ----------
    entropy : ndarray of shape (n_levels,)
        The log of the number of states, in nats; the numbers sum to ``exp(log_volume)``. It is
        ``-inf`` where nothing was found, and NaN outside the ``energy_range`` of the run or
        below its ``min_log_probability``.
    entropy_se : ndarray of shape (n_levels,)
        Its standard error. It is 0 for exact results, ``inf`` for levels that an unfinished run
        has not measured, and NaN where a sampled entropy is not finite or the schedule is classic.
    n_weights : int
        The number of weights, or of a system's sites.
    counts : ndarray of shape (n_levels,) or None
        The numbers themselves, if they are exact.
    energies : ndarray of shape (n_levels,), default=0, 1, 2 ...
        The levels in ascending order, or the middles of the bins.
    bin_edges : ndarray of shape (n_levels + 1,) or None
        None if each level is one energy.
    log_volume : float, default=``n_weights * ln 2``
        The log of the number of all states. It is 0 for Gaussian weights, whose entropy is the
        log of a probability.
    quantity : str, default="errors"
        What the energy is: "errors", "weighted_errors", "hinge", "log_loss", "squared_error",
        "loss" for a user's own, or "energy" for a system's.
    approximate : bool, default=False
        True if it comes from a theory and is no measurement; ``entropy_se`` is then NaN.
    entropy_lower_bound : ndarray of shape (n_levels,) or None
        Of a sampled result: the log of the number of distinct states that were seen. It is
        rigorous, and near the entropy on levels of a few hundred states or fewer.
    probably_too_low : ndarray of shape (n_levels,) or None
        Of an annealed result: True where the populations disagree by more than an error bar can
        describe. ``entropy_se`` is ``inf`` there, and the true entropy is probably higher.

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
    _: KW_ONLY
    energies: Any = None
    bin_edges: Array | None = None
    log_volume: Any = None
    quantity: str = "errors"
    approximate: bool = False
    entropy_lower_bound: Array | None = None
    probably_too_low: Array | None = None
    _spectrum: Spectrum | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._freeze(1)
        check_option("quantity", self.quantity, QUANTITIES)
        n_levels, given = len(self.entropy), self.energies
        if given is None or (self.quantity == "errors" and np.asarray(given).dtype.kind == "i"):
            given = np.arange(n_levels)
        for name, values, size in [("energies", given, 0), ("bin_edges", self.bin_edges, 1)]:
            if values is not None:
                if np.shape(values) != (n_levels + size,) or not np.all(np.diff(values) > 0):
                    raise ValueError(f"{name} must be {n_levels + size} ascending numbers.")
                self._set(name, np.array(values))
        volume = self.n_weights * math.log(2) if self.log_volume is None else self.log_volume
        self._set("log_volume", check_real("log_volume", volume))

    def __repr__(self) -> str:
        kind = "sampled" if self.counts is None else "exact"
        kind = "approximate" if self.approximate else kind
        kind += ", probably too low" * bool(np.any(self.probably_too_low))
        size = f"{len(self.entropy) - 1} rows, {self.n_weights} weights"
        if self.quantity != "errors":
            noun = "levels" if self.bin_edges is None else "bins"
            size = f"{len(self.entropy)} {noun} of {self.quantity}, {self.n_weights} "
            size += "sites" if self.quantity == "energy" else "weights"
        return f"<DensityOfStates: {size}, {kind}>"

    def _check_whole(self, what: str, betas: Array = UNWEIGHTED) -> None:
        """Refuse a curve that a range has cut, if that matters. A floor cuts no spectrum."""
        missing = np.flatnonzero(np.isnan(self.entropy))
        if self._spectrum is not None:
            if self._spectrum.suffices_at(betas, self.log_volume):
                return
            raise ValueError(
                f"{what} needs every level that may matter, but energy_range left out "
                + " and ".join(
                    f"those {side} {cut:g}"
                    for side, cut in zip(("up to", "from"), self._spectrum.cuts, strict=True)
                    if np.isfinite(cut)
                )
                + ". Fit again with energy_range=None."
            )
        if self.bin_edges is not None and not len(missing) and self.probability.sum() < 1 - 1e-9:
            raise ValueError(f"{what} needs every level, but some lie outside the bins.")
        if len(missing):
            names = None if self.quantity == "errors" else self.energies
            raise ValueError(
                f"{what} needs every level, but energy_range left out "
                f"{name_runs(missing, names=names)}. Fit again with energy_range=None."
            )

    def _lines(self, what: str, betas: Array = UNWEIGHTED) -> Spectrum:
        """Return the finest view that there is of all that matters at these ``betas``."""
        self._check_whole(what, betas)
        return self._spectrum or Spectrum.of_levels(self.energies, self.entropy, self.entropy_se)

    def _moments(self, what: str) -> tuple[float, float]:
        lines = self._lines(what)
        # Levels far above a user's bins are lumped into one, whose energies are not known.
        lumped = np.isinf(lines.se) & (
            self.bin_edges is not None and lines.energies > self.bin_edges[-1]
        )
        if np.exp(lines.entropy[lumped] - self.log_volume).sum() > MOST_LUMPED:
            raise ValueError(f"{what} needs every level, but some lie far above the bins.")
        return lines.moments()

    def _shape(self, what: str) -> Array:
        """Return the entropy as if all bins were equally wide. They must hold nearly all states."""
        self._check_whole(what)
        if self.bin_edges is None:
            return self.entropy
        if (held := np.nansum(self.probability)) < LEAST_HELD:
            raise ValueError(
                f"{what} needs every level, but the bins hold {held:.1%} of all states."
            )
        widths = np.diff(self.bin_edges)
        return self.entropy - np.log(widths / np.median(widths)).round(9)

    @property
    def mean(self) -> float:
        """The mean energy over all states."""
        return self._moments("mean")[0]

    @property
    def std(self) -> float:
        """The standard deviation of the energy over all states."""
        return self._moments("std")[1]

    @property
    def peak_energies(self) -> Array:
        """The energies of the peaks, in increasing order.

        A peak is at least 1% as high as the highest, and the dip between it and any higher peak
        is more than four standard errors deep. Empty levels are skipped, and a flat top is
        reported once, at its lowest energy.
        """
        levels = np.flatnonzero(np.isfinite(self.entropy))
        entropy, se = (
            self._shape("peak_energies")[levels],
            np.nan_to_num(self.entropy_se[levels], nan=0.03),
        )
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
        return self.energies[levels[sorted(peaks)]]

    def gaussian_fit(self) -> Bunch:
        """Fit a normal density to ``probability`` by least squares.

        Returns
        -------
        Bunch
            ``mean``, ``std``, and ``r2``, the coefficient of determination.
        """
        shape = self._shape("gaussian_fit")
        probability = np.nan_to_num(np.exp(shape - np.nanmax(shape)))
        probability /= np.nansum(np.exp(self.entropy - np.nanmax(shape)))
        if self.std == 0 or len(probability) == 1:
            return Bunch(mean=self.mean, std=self.std, r2=1.0)
        first, step = self.energies[0], np.diff(self.energies).min()
        step = step if self.bin_edges is None else np.median(np.diff(self.bin_edges))
        places = (self.energies - first) / step

        def residuals(parameters: Array) -> Array:
            mean, std = parameters
            bell = np.exp(-0.5 * ((places - mean) / std) ** 2)
            return np.asarray(bell / (std * math.sqrt(2 * math.pi)) - probability)

        start = [(self.mean - first) / step, max(self.std / step, 0.1)]
        fit = least_squares(residuals, start, bounds=([-np.inf, 0.01], np.inf), gtol=1e-14)
        variation = np.sum((probability - probability.mean()) ** 2)
        r2 = 1 - np.sum(fit.fun**2) / variation if variation else math.nan
        return Bunch(mean=float(first + step * fit.x[0]), std=float(step * fit.x[1]), r2=float(r2))

    def thermodynamics(self, beta: ArrayLike) -> Bunch:
        """Average over states with the Gibbs weight ``exp(-beta * E)``.

        A sampled result remembers where in its bins the energies lie, so their width adds no
        bias, and how the levels' errors are correlated. For a result without that memory, such as
        one built from arrays, the standard errors are upper bounds. After a fit with an
        ``energy_range``, it answers where the levels left out provably weigh nothing.

        Parameters
        ----------
        beta : float or array-like
            Finite inverse temperatures.

        Returns
        -------
        Bunch
            Each shaped like ``beta``: ``log_partition`` (ln Z), ``energy`` (the mean of E),
            ``heat_capacity`` (``beta**2`` times its variance) and ``entropy``
            (``ln Z + beta * energy``), and their standard errors ``log_partition_se``,
            ``energy_se``, ``heat_capacity_se`` and ``entropy_se``. These are ``inf`` where the
            average rests on energies that the run has not measured, or that lie too close for its
            bins to tell apart at this temperature.
        """
        if not np.isfinite(betas := np.asarray(beta, np.float64)).all():
            raise ValueError(f"beta must be finite, got {beta!r}.")
        return self._lines("thermodynamics", betas).thermodynamics(betas)


@stored("JointDensityOfStates", "entropy entropy_se n_weights observable marginal")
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
        The number of weights.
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
    def energies(self) -> Array:
        """The levels along the first axis."""
        return self.marginal.energies

    @property
    def min_energy(self) -> Any:
        """The lowest level found at any value, also outside ``value_range``."""
        return self.marginal.min_energy

    @property
    def log_volume(self) -> float:
        """The log of the number of all networks."""
        return self.marginal.log_volume

    @property
    def values(self) -> Array:
        """The values along the second axis, from 0."""
        return np.arange(self.entropy.shape[1])
