"""Thermal averages against the temperature."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk.dos import DensityOfStates
from dostk.plotting._canvas import get_axes, show_legend
from dostk.plotting._dos import BAND_IN_ERRORS, curve_of, label_of, named_results, names_of

TITLES = {
    "energy": "mean energy",
    "heat_capacity": "heat capacity",
    "entropy": "entropy, nats",
    "log_partition": "ln Z",
}


class ThermodynamicsDisplay:
    """Energy, heat capacity and entropy against temperature, with bands of two standard errors.

    Where an average has no error bar, its curve is dotted.

    Parameters
    ----------
    dos : DensityOfStates or list of them
        The results to overlay.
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

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        temperatures: ArrayLike | None = None,
        *,
        name: str | Sequence[str] | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw a fitted estimator or pipeline, or a list of them; see :meth:`plot`."""
        return cls(curve_of(estimator), temperatures, name=names_of(estimator, name)).plot(
            ax=ax, **options
        )

    def plot(
        self,
        ax: Any = None,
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
            Any of "energy", "heat_capacity", "entropy" and "log_partition". None is the heat
            capacity on a single given Axes, and otherwise the first three.
        per_site : bool, default=False
            Whether to divide by the number of sites or weights.
        **line_style
            Passed to ``Axes.plot``.

        Returns
        -------
        self
            The display.
        """
        if kind is None:
            kind = "heat_capacity" if ax is not None and np.size(ax) == 1 else list(TITLES)[:3]
        kinds = [kind] if isinstance(kind, str) else list(kind)
        for each in kinds:
            check_option("kind", each, TITLES)
        results, names = named_results(self.dos, self.name)
        given = around_peaks(results) if self.temperatures is None else self.temperatures
        self.temperatures_ = temperatures = np.sort(np.ravel(given).astype(np.float64))
        if not (len(temperatures) and np.all(temperatures > 0) and np.isfinite(temperatures).all()):
            raise ValueError(f"temperatures must be positive and finite, got {given!r}.")
        averages = [dos.thermodynamics(1 / temperatures) for dos in results]

        self.ax_, self.lines_ = get_axes(ax, len(kinds)), []
        for axes, quantity in zip(np.ravel(self.ax_), kinds, strict=True):
            for dos, state, name in zip(results, averages, names, strict=True):
                size = dos.n_weights if per_site else 1
                values, se = state[quantity] / size, state[f"{quantity}_se"] / size
                style = label_of(dos, name) | line_style
                self.lines_.append(_draw(axes, temperatures, values, se, style))
            axes.set(xlabel="temperature", ylabel=TITLES[quantity] + " per site" * per_site)
        show_legend(np.ravel(self.ax_)[0])
        self.figure_ = axes.figure
        return self


def around_peaks(results: Sequence[DensityOfStates]) -> Array:
    """Return temperatures from where the heat capacities rise to well past their peaks."""
    ends, near_peaks = [], []
    for dos in results:
        trial = (dos.std or 1.0) * np.geomspace(1e-4, 10, 300)
        capacity = dos.thermodynamics(1 / trial).heat_capacity
        peak = trial[capacity.argmax()]
        ends += [trial[np.argmax(capacity >= 0.005 * capacity.max())], 2.2 * peak]
        near_peaks.append(peak * np.linspace(0.95, 1.05, 101))  # a first-order peak is narrow
    return np.unique(np.concatenate([np.linspace(min(ends), max(ends), 200), *near_peaks]))


def _draw(ax: Any, temperatures: Array, values: Array, se: Array, style: dict[str, Any]) -> Any:
    doubtful = np.isinf(se)
    (line,) = ax.plot(temperatures, np.where(doubtful, np.nan, values), **style)
    colour, half_width = line.get_color(), BAND_IN_ERRORS * np.where(doubtful, np.nan, se)
    band = values - half_width, values + half_width
    ax.fill_between(temperatures, *band, color=colour, alpha=0.25, linewidth=0)
    if doubtful.any():
        ax.plot(temperatures, np.where(doubtful, values, np.nan), ":", color=colour)
    return line
