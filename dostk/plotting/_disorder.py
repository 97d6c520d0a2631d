"""Averages over data sets, or over samples of disorder."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk.dos import QuenchedAverage
from dostk.plotting._canvas import Panels, curve_style, draw_band, finish, get_axes, literal


class QuenchedAverageDisplay:
    """The mean entropy over data sets, or a statistic, with bands of two standard errors.

    Parameters
    ----------
    result : QuenchedAverage or list of them
        From :func:`dostk.dos.quenched_average`.
    name : str, list of str or None, default=None
        The names in the legend.

    Attributes
    ----------
    ax_, figure_, lines_
        The Axes, their figure and the curves.
    """

    def __init__(
        self,
        result: QuenchedAverage | Sequence[QuenchedAverage],
        *,
        name: str | Sequence[str] | None = None,
    ) -> None:
        self.result = result
        self.name = name

    def plot(
        self,
        ax: Panels = None,
        *,
        statistic: str | Callable[[dict[str, Array]], ArrayLike] | None = None,
        x: ArrayLike | None = None,
        **line_style: Any,
    ) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes or None, default=None
            Where to draw.
        statistic : str, callable or None, default=None
            The name of a statistic, or a function for ``jackknife``. None is the entropy, on the
            levels that every data set has.
        x : array-like or None, default=None
            Where the statistic's values lie, such as their temperatures. None counts from 0.
        **line_style
            Passed to ``Axes.plot``.

        Returns
        -------
        self
            The display.
        """
        results = [self.result] if isinstance(self.result, dict) else list(self.result)
        names = [self.name] * len(results) if isinstance(self.name, str | None) else self.name
        if len(names) != len(results):
            raise ValueError(f"name must have one entry for each of the {len(results)} results.")
        self.ax_, self.lines_ = get_axes(ax), []
        for number, (result, name) in enumerate(zip(results, names, strict=True)):
            places, values, se = _curve(result, statistic, x)
            label = {} if name is None else {"label": literal(name)}
            style = curve_style(self.ax_, label | line_style, number, marked=len(places) < 30)
            self.lines_.append(draw_band(self.ax_, places, values, se, style))
        if statistic is None:
            self.ax_.set(xlabel="energy E", ylabel="mean entropy, nats")
        else:
            self.ax_.set_ylabel(literal(getattr(statistic, "__name__", statistic)).strip("<>"))
        finish(self.ax_)
        self.figure_ = self.ax_.figure
        return self


def _curve(result: QuenchedAverage, statistic: Any, x: ArrayLike | None) -> tuple[Array, ...]:
    if statistic is None:
        if "energies" not in result:
            raise ValueError("The data sets got different bins, so name a statistic to draw.")
        common = result.share_found == 1
        return result.energies[common], result.mean[common], result.se[common]
    if not callable(statistic):
        check_option("statistic", statistic, list(result.samples))
    found = result.jackknife(statistic if callable(statistic) else lambda means: means[statistic])
    places = np.arange(np.size(found.value)) if x is None else np.ravel(x)
    if len(places) != np.size(found.value) or np.ndim(found.value) > 1:
        raise ValueError(f"The statistic has the shape {np.shape(found.value)}, x {places.shape}.")
    return places, np.ravel(found.value), np.ravel(found.se)
