"""The volume below each loss, and the learning coefficient, of torch modules."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator

from dostk._density import volumes
from dostk._validation.checks import check_real, is_auto
from dostk.dos import DensityOfStates
from dostk.plotting._canvas import (
    Panels,
    curve_style,
    draw_band,
    finish,
    get_axes,
)
from dostk.plotting._dos import (
    ENERGY_TITLES,
    NOT_CONVERGED,
    curve_of,
    label_of,
    named_results,
    names_of,
)

N_POINTS, N_DECADES = 80, 6


class _Curves:
    lines_: list[Line2D]

    def __init__(
        self,
        dos: DensityOfStates | Sequence[DensityOfStates],
        *,
        name: str | Sequence[str] | None = None,
    ) -> None:
        self.dos = dos
        self.name = name

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, name: str | Sequence[str] | None = None, **options: Any
    ) -> Self:
        """Draw a fitted estimator or pipeline, or a list of them, with the options of ``plot``."""
        display: Any = cls(curve_of(estimator), name=names_of(estimator, name))
        return display.plot(**options)


class VolumeDisplay(_Curves):
    """ln P(loss <= E) against E on a log axis, with a band of two standard errors.

    Near a minimum it is a line, whose slope in ln E is the learning coefficient. Where it has no
    error bar it is dotted, and probably too low.

    Parameters
    ----------
    dos : DensityOfStates or list of them
        The results of :class:`dostk.TorchDoS` to overlay.
    name : str, list of str or None, default=None
        Their names in the legend.

    Attributes
    ----------
    ax_, figure_, lines_
        The Axes, their figure and the curves.
    """

    def plot(self, ax: Panels = None, *, least: float | str = 0.0, **line_style: Any) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes or None, default=None
            Pass another display's ``ax_`` to overlay.
        least : float or "auto", default=0.0
            What to subtract from the loss. "auto" is an estimate of each curve's minimum, which is
            also taken if the loss falls below ``least``.
        **line_style
            Passed to ``Axes.plot``.

        Returns
        -------
        self
            The display.
        """
        results, names = named_results(self.dos, self.name)
        self.ax_, self.lines_, shifted = get_axes(ax), [], False
        origin = np.inf if is_auto(least) else check_real("least", least, also="'auto'")
        for number, (dos, name) in enumerate(zip(results, names, strict=True)):
            lines, errors = dos._lines("VolumeDisplay"), dos.quantity == "errors"
            if errors:
                own, losses = 0.0, lines.energies
            else:
                low, high = np.asarray(dos.bin_edges)[[min(1, len(dos.entropy) - 1), -1]]
                own = origin if origin < low else volumes.least_energy(lines)
                losses = own + np.geomspace(
                    max(low - own, 1e-12 * (high - own)), high - own, N_POINTS
                )
            below, shifted = volumes.log_probability_below(lines, losses), shifted or own != 0
            style = curve_style(self.ax_, label_of(dos, name) | line_style, number, errors)
            self.lines_.append(draw_band(self.ax_, losses - own, below.value, below.se, style))
        self.ax_.set_xscale(**{"value": "symlog", "linthresh": 1} if errors else {"value": "log"})
        title = ENERGY_TITLES[dos.quantity] + ", less the least" * bool(shifted)
        self.ax_.set(xlabel=title, ylabel="ln(fraction of the prior up to E)")
        finish(self.ax_)
        self.figure_ = self.ax_.figure
        return self


class LearningCoefficientDisplay(_Curves):
    """The learning coefficient λ against β, with a band of two standard errors.

    Each point is :meth:`dostk.TorchDoS.learning_coefficient` at that β. The legend says if a curve
    has not levelled off, and one that has not converged is dotted.

    Parameters
    ----------
    dos : DensityOfStates or list of them
        The results of :class:`dostk.TorchDoS` with a loss, to overlay.
    name : str, list of str or None, default=None
        Their names in the legend.

    Attributes
    ----------
    ax_, figure_, lines_
        The Axes, their figure and the curves.
    """

    def plot(self, ax: Panels = None, **line_style: Any) -> Self:
        """Draw the curves on ``ax``, or a new figure; ``line_style`` goes to ``Axes.plot``."""
        self.ax_, self.lines_ = get_axes(ax), []
        for dos, name in zip(*named_results(self.dos, self.name), strict=True):
            lines = dos._lines("LearningCoefficientDisplay")
            if not 0 < lines.reach[1] < np.inf:
                raise ValueError(
                    "A learning coefficient needs a TorchDoS that has measured a loss."
                )
            warmest = np.clip(
                1 / (dos.std or 1), lines.reach[1] / 10**N_DECADES, lines.reach[1] / 100
            )
            betas = np.geomspace(warmest, lines.reach[1], N_POINTS // 2)
            points = [volumes.learning_coefficient(lines, beta) for beta in betas]
            values, se = np.transpose([(each.value, each.se) for each in points])
            style = label_of(dos, name)
            if NOT_CONVERGED[2:-1] in style.get("label", ""):
                se[:] = np.inf
            elif not points[-1].levelled_off:
                style["label"] = (
                    f"{style['label']} (not levelled off)" if style else "not levelled off"
                )
            style = curve_style(self.ax_, style | line_style, len(self.lines_))
            self.lines_.append(draw_band(self.ax_, betas, values, se, style))
        self.ax_.set(xscale="log", xlabel="inverse temperature β", ylabel="learning coefficient λ")
        finish(self.ax_)
        self.figure_ = self.ax_.figure
        return self
