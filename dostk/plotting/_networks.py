"""What the networks of each level are like: test errors, overlaps and joint entropies."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from dostk._simd.streams import RandomState
from dostk._validation.checks import check_option
from dostk._validation.pipelines import final_step
from dostk.dos import JointDensityOfStates, JointWangLandauDoS, generalization_curve, overlaps
from dostk.plotting._canvas import (
    Panels,
    curve_style,
    draw_band,
    explain,
    finish,
    get_axes,
    keep_in_view,
    literal,
    whole_ticks,
)
from dostk.plotting._dos import ENERGY_TITLES

HATCHES = (None, "///", "\\\\\\", "...")


class GeneralizationCurveDisplay:
    """Test error against training errors: its mean, its spread, and the error of the vote.

    Parameters
    ----------
    curve : Bunch
        From :func:`dostk.dos.generalization_curve`.
    name : str or None, default=None
        Put before the entries of the legend.

    Attributes
    ----------
    ax_, figure_
        Where it drew.
    """

    def __init__(self, curve: Bunch, *, name: str | None = None) -> None:
        self.curve = curve
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X_test: ArrayLike,
        y_test: ArrayLike | None = None,
        *,
        name: str | None = None,
        ax: Panels = None,
        random_state: RandomState = None,
        **style: Any,
    ) -> Self:
        """Measure the curve of a fitted estimator or pipeline, and draw it."""
        curve = generalization_curve(estimator, X_test, y_test, random_state=random_state)
        return cls(curve, name=name).plot(ax=ax, **style)

    def plot(self, ax: Panels = None, **style: Any) -> Self:
        """Draw on ``ax``, or on a new figure. Error bars are two standard errors.

        ``style`` goes to ``Axes.errorbar``.
        """
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        known = np.isfinite(self.curve.mean)
        levels, mean, std, se, vote = (
            self.curve[key][known] for key in ("energies", "mean", "std", "se", "vote_error")
        )
        prefix = "" if self.name is None else f"{literal(self.name)}: "
        bars = 2 * np.where(np.isfinite(se), se, np.nan)
        style = curve_style(ax, {"label": f"{prefix}one network, mean"} | style, marked=True)
        line = ax.errorbar(levels, mean, bars, **style)[0]
        colour = line.get_color()
        ax.fill_between(levels, mean - std, mean + std, color=colour, alpha=0.2, lw=0)
        explain(ax, "± 1 standard deviation of networks", linewidth=7, alpha=0.4)
        explain(ax)
        of_vote = self.curve.get("vote_error_se", np.nan * self.curve.se)[known]
        bars, label = 2 * np.where(np.isfinite(of_vote), of_vote, np.nan), "vote of the level"
        look = {
            "marker": line.get_marker(),
            "markersize": line.get_markersize() + 2,
            "mfc": "white",
        }
        ax.errorbar(levels, vote, bars, lw=0.6, color=colour, label=prefix + label, **look)
        counted = levels.dtype.kind == "i"
        ax.set(xlabel=f"training {'errors' if counted else 'loss'} E", ylabel="test error")
        whole_ticks(*[ax.xaxis] * counted)
        finish(ax)
        return self


class OverlapDisplay:
    """The distribution of the overlap between two networks of one level.

    Parameters
    ----------
    overlaps : array-like of shape (n_pairs,)
        From :func:`dostk.dos.overlaps`.
    name : str or None, default=None
        The name in the legend.

    Attributes
    ----------
    ax_, figure_
        Where it drew.
    """

    def __init__(self, overlaps: ArrayLike, *, name: str | None = None) -> None:
        self.overlaps = overlaps
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        energy: float,
        n_pairs: int = 100,
        *,
        name: str | None = None,
        ax: Panels = None,
        random_state: RandomState = None,
        **style: Any,
    ) -> Self:
        """Draw pairs of networks of one level, and plot their overlaps."""
        values = overlaps(estimator, energy, n_pairs, random_state=random_state)
        return cls(values, name=f"E = {energy:g}" if name is None else name).plot(ax=ax, **style)

    def plot(self, ax: Panels = None, **style: Any) -> Self:
        """Draw on ``ax``, or on a new figure. ``style`` goes to ``Axes.hist``."""
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        values = np.asarray(self.overlaps, np.float64)
        # Overlaps lie on a grid, so each bin takes the same number of its points.
        distinct = np.unique(values.round(12))
        step = np.diff(distinct).min() if len(distinct) > 1 else 0.04
        width = step * np.ceil(np.ptp(values) / 25 / step + 1e-9)
        edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
        label = None if self.name is None else literal(self.name)
        look = {"density": True, "alpha": 0.6, "hatch": HATCHES[len(ax.containers) % len(HATCHES)]}
        ax.hist(values, edges, **look | {"label": label} | style)
        ax.set(xlabel="overlap", ylabel="density", xlim=(-1.05, 1.05))
        finish(ax)
        return self


class JointDensityOfStatesDisplay:
    """A joint entropy as a map. Empty cells stay blank, and those with no error bar get a cross.

    If only one level was asked for, as for a local entropy, it is a curve against the second value.

    Parameters
    ----------
    dos : JointDensityOfStates
        The result.

    Attributes
    ----------
    ax_, figure_
        Where it drew.
    image_ : AxesImage
        The map; beside a curve it is on no axes.
    """

    def __init__(self, dos: JointDensityOfStates) -> None:
        self.dos = dos

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: Panels = None, kind: str = "entropy", **style: Any
    ) -> Self:
        """Draw a fitted :class:`dostk.JointWangLandauDoS`, or a pipeline that ends in one."""
        return cls(final_step(estimator, JointWangLandauDoS).dos_).plot(ax=ax, kind=kind, **style)

    def plot(self, ax: Panels = None, *, kind: str = "entropy", **style: Any) -> Self:
        """Draw "entropy" or "entropy_se". A line follows the most common value of each level.

        ``style`` goes to ``Axes.imshow``.
        """
        check_option("kind", kind, ("entropy", "entropy_se"))
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        dos, title = self.dos, "entropy, nats" if kind == "entropy" else "standard error, nats"
        second = "test errors" if dos.observable == "test_errors" else "distance from the reference"
        cells = np.ma.masked_invalid(getattr(dos, kind).T)
        energies, quantity = dos.energies, dos.marginal.quantity
        half = (energies[1] - energies[0] if len(energies) > 1 else 1) / 2
        extent = energies[0] - half, energies[-1] + half, -0.5, len(cells) - 0.5
        defaults = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        self.image_ = ax.imshow(cells, extent=extent, **defaults | style)
        if len(levels := np.flatnonzero(~np.isnan(dos.entropy).all(axis=1))) == 1:
            self.image_.remove()
            ax.set(xlabel=second, ylabel=title)
            _draw_level(ax, dos, levels[0], kind)
            return self
        ax.figure.colorbar(self.image_, ax=ax, label=title)
        # A largest cell at the edge of value_range may have larger ones beyond it.
        edged = np.pad(dos.entropy, ((0, 0), (1, 1)), constant_values=-np.inf)
        usual = np.nan_to_num(dos.entropy, nan=-np.inf, neginf=-np.inf).argmax(axis=1)
        around = np.take_along_axis(edged, usual[:, None] + np.arange(3), axis=1)
        usual = np.where(np.isfinite(around.max(axis=1)), usual, np.nan)
        ax.plot(dos.energies, usual, color="tab:red", linewidth=1, label="most common")
        levels, values = np.nonzero(np.isinf(dos.entropy_se))
        if len(levels):
            ax.scatter(
                energies[levels], values, marker="x", color="tab:red", s=16, label="no error bar"
            )
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
        asked = ~np.isnan(dos.entropy)
        levels, values = np.nonzero(asked if asked.any() else ~asked)
        ax.dataLim.intervalx = energies[levels.min()] - half, energies[levels.max()] + half
        ax.margins(0)
        keep_in_view(ax, [values.min() - 0.5, values.max() + 0.5])
        ax.set(xlabel=f"training {ENERGY_TITLES[quantity]}", ylabel=second)
        whole_ticks(ax.yaxis, *[ax.xaxis] * (quantity == "errors"))
        return self


def _draw_level(ax: Axes, dos: JointDensityOfStates, level: int, kind: str) -> None:
    values, se = getattr(dos, kind)[level], dos.entropy_se[level] * (kind == "entropy" or np.nan)
    style = {"marker": ".", "label": f"E = {dos.energies[level]:g}"}
    ax.relim()
    draw_band(ax, dos.values, np.where(np.isfinite(values), values, np.nan), se, style)
    ax.autoscale()
    whole_ticks(ax.xaxis)
    finish(ax)
