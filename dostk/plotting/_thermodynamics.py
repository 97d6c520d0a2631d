"""Thermal averages against the temperature."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk._validation.pipelines import last_step
from dostk.dos import DensityOfStates, SystemDoS
from dostk.ising import PairwiseIsing
from dostk.plotting._canvas import (
    Panels,
    curve_style,
    draw_band,
    finish,
    get_axes,
    listed,
    literal,
)
from dostk.plotting._dos import curve_of, label_of, named_results, names_of

TITLES = {
    "energy": "mean energy",
    "heat_capacity": "heat capacity",
    "entropy": "entropy, nats",
    "log_partition": "ln Z",
}
MOST_LISTED_SPINS = 20


class ThermodynamicsDisplay:
    """Energy, heat capacity and entropy against temperature, with bands of two standard errors.

    Where an average has no error bar, its curve is dotted.

    Parameters
    ----------
    dos : DensityOfStates or list of them
        The results to overlay. To show observables, use :meth:`from_estimator`.
    temperatures : array-like or None, default=None
        Positive values of ``1 / beta``. None takes those around the peaks of the heat capacities.
    name : str, list of str or None, default=None
        The names in the legend.

    Attributes
    ----------
    temperatures_ : ndarray
        The temperatures drawn.
    ax_ : Axes or ndarray of Axes
        Where it drew.
    figure_ : Figure
        Their figure.
    lines_ : list of Line2D
        The curves, panel by panel.

    Examples
    --------
    >>> from dostk import SystemDoS
    >>> from dostk.plotting import ThermodynamicsDisplay
    >>> from dostk.systems import Ising
    >>> model = SystemDoS(random_state=0).fit(Ising.lattice((4, 4)))
    >>> ThermodynamicsDisplay.from_estimator(model, kind="heat_capacity").ax_.get_ylabel()
    'heat capacity'
    """

    def __init__(
        self,
        dos: DensityOfStates | Sequence[DensityOfStates],
        temperatures: ArrayLike | None = None,
        *,
        name: str | Sequence[str] | None = None,
    ) -> None:
        self.dos = dos
        self.temperatures = temperatures
        self.name = name
        self._systems: list[SystemDoS | None] = []

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        temperatures: ArrayLike | None = None,
        *,
        name: str | Sequence[str] | None = None,
        ax: Panels = None,
        **options: Any,
    ) -> Self:
        """Draw a fitted estimator or pipeline, or a list of them; see :meth:`plot`.

        A :class:`dostk.PairwiseIsing` is first counted by :class:`dostk.SystemDoS`.
        """
        several = isinstance(estimator, list | tuple)
        models = [*map(_counted, estimator if several else [estimator])]
        given = models if several else models[0]
        display = cls(curve_of(given), temperatures, name=names_of(given, name))
        display._systems = [each if isinstance(each, SystemDoS) else None for each in models]
        return display.plot(ax=ax, **options)

    def plot(
        self,
        ax: Panels = None,
        *,
        kind: str | Sequence[str] | None = None,
        per_site: bool = False,
        **line_style: Any,
    ) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes, array of Axes or None, default=None
            One for each kind. Pass another display's ``ax_`` to overlay.
        kind : str, list of str or None, default=None
            Any of "energy", "heat_capacity", "entropy" and "log_partition", and of a system's
            observables, such as "magnetization", "susceptibility" and "binder_cumulant". None is
            the heat capacity on a single given Axes, and otherwise the first three. "all" adds all
            observables to those.
        per_site : bool, default=False
            Whether to divide the first four kinds by the number of sites or weights.
        **line_style
            Passed to ``Axes.plot``.

        Returns
        -------
        self
            The display.
        """
        if kind is None:
            kind = "heat_capacity" if ax is not None and len(listed(ax)) == 1 else list(TITLES)[:3]
        results, names = named_results(self.dos, self.name)
        given = around_peaks(results) if self.temperatures is None else self.temperatures
        self.temperatures_ = temperatures = np.sort(np.ravel(given).astype(np.float64))
        if not (len(temperatures) and np.all(temperatures > 0) and np.isfinite(temperatures).all()):
            raise ValueError(f"temperatures must be positive and finite, got {given!r}.")
        sources = [system or dos for dos, system in zip_longest(results, self._systems)]
        averages = [each.thermodynamics(1 / temperatures) for each in sources]
        known = [key for key in averages[0] if all(f"{key}_se" in each for each in averages)]
        kinds = [kind] if isinstance(kind, str) else list(kind)
        if kinds == ["all"] and "all" not in known:
            kinds = [*list(TITLES)[:3], *(key for key in known if key not in TITLES)]
        for each in kinds:
            check_option("kind", each, known)

        self.ax_, self.lines_ = get_axes(ax, len(kinds), 3 if len(kinds) > 4 else None), []
        for axes, quantity in zip(np.ravel(self.ax_), kinds, strict=True):
            for number, (dos, state, name) in enumerate(zip(results, averages, names, strict=True)):
                size = dos.n_weights if per_site and quantity in TITLES else 1
                values, se = state[quantity] / size, state[f"{quantity}_se"] / size
                style = curve_style(axes, label_of(dos, name) | line_style, number)
                self.lines_.append(draw_band(axes, temperatures, values, se, style))
            title = literal(quantity).replace("binder_cumulant", "Binder cumulant")
            title = TITLES[quantity] + " per site" * per_site if quantity in TITLES else title
            axes.set(xlabel="temperature", ylabel=title)
            finish(axes, legend=axes is np.ravel(self.ax_)[0])
        self.figure_ = axes.figure
        return self


def _counted(model: BaseEstimator) -> Any:
    last = last_step(model)
    if not isinstance(last, PairwiseIsing):
        return last
    check_is_fitted(last)
    schedule = "exact" if len(last.fields_) <= MOST_LISTED_SPINS else "adaptive"
    return SystemDoS(schedule=schedule, random_state=0).fit(last)


def around_peaks(results: Sequence[DensityOfStates]) -> Array:
    """Return temperatures from where the heat capacities rise to well past their peaks."""
    ends, near_peaks = [], []
    for dos in results:
        lines = dos._lines("thermodynamics")
        trial = (lines.moments()[1] or 1.0) * np.geomspace(1e-4, 10, 300)
        trial = np.maximum(trial, 1 / (lines.reach[1] or np.inf))
        capacity = dos.thermodynamics(1 / trial).heat_capacity
        peak = trial[capacity.argmax()]
        ends += [trial[np.argmax(capacity >= 0.005 * capacity.max())], 2.2 * peak]
        near_peaks.append(peak * np.linspace(0.95, 1.05, 101))  # a first-order peak is narrow
    return np.unique(np.concatenate([np.linspace(min(ends), max(ends), 200), *near_peaks]))
