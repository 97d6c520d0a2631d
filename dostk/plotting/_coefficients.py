"""Local learning coefficients: through training, and the chains behind one of them."""

from typing import Any, Self

import numpy as np
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from dostk._validation.pipelines import final_step
from dostk.dos import LocalLearningCoefficient
from dostk.plotting._canvas import (
    Panels,
    curve_style,
    draw_band,
    explain,
    finish,
    get_axes,
    keep_in_view,
    literal,
    styled,
    whole_ticks,
)

MOST_POINTS, MOST_CHAINS = 1000, 8


class CoefficientCurveDisplay:
    """The local learning coefficient against the step of training, with a line for each group.

    The bands are two standard errors. A point that has not converged is hollow. With a single
    checkpoint, the groups stand side by side.

    Parameters
    ----------
    curve : Bunch
        From :func:`dostk.dos.learning_coefficient_curve`.

    Attributes
    ----------
    ax_, figure_, lines_
        The Axes, their figure and the curves.
    """

    lines_: list[Line2D]

    def __init__(self, curve: Bunch) -> None:
        self.curve = curve

    def plot(self, ax: Panels = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or a new figure; ``line_style`` goes to ``Axes.plot``."""
        curve, self.ax_, self.lines_ = self.curve, get_axes(ax), []
        names, columns = [*map(literal, curve.groups)], (curve.value, curve.se, curve.converged)
        by_group = len(curve.steps) == 1
        places = np.arange(len(names)) if by_group else curve.steps
        for name, *rows in zip(names, *(a.T if by_group else a for a in columns), strict=False):
            values, se, converged = rows
            label = {"label": name} if len(names) > 1 and not by_group else {}
            style = curve_style(self.ax_, label | line_style, len(self.lines_), marked=True)
            self.lines_.append(line := draw_band(self.ax_, places, values, se, style))
            hollow = {"color": line.get_color(), "markerfacecolor": "white", "zorder": 3}
            self.ax_.plot(places[~converged], values[~converged], "o", **hollow)
        if not curve.converged.all():
            explain(self.ax_, "not converged", marker="o", markerfacecolor="white", linestyle="")
        self.ax_.set_ylabel("local learning coefficient")
        if by_group:
            self.ax_.set_xticks(places, names, rotation=30, horizontalalignment="right")
        else:
            self.ax_.set_xlabel("step of training")
        finish(self.ax_)
        self.figure_ = self.ax_.figure
        return self


class TracesDisplay:
    """The loss of the chains behind a local learning coefficient, beside that of the module.

    Chains from both starts should meet before the steps that count.

    Parameters
    ----------
    estimator : LocalLearningCoefficient
        A fitted one.

    Attributes
    ----------
    ax_, figure_, lines_
        The Axes, their figure and up to eight chains.
    """

    def __init__(self, estimator: LocalLearningCoefficient) -> None:
        self.estimator = estimator

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, **options: Any) -> Self:
        """Draw a fitted estimator, with the options of ``plot``."""
        return cls(final_step(estimator, LocalLearningCoefficient)).plot(**options)

    def plot(self, ax: Panels = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or a new figure; ``line_style`` goes to ``Axes.plot``."""
        check_is_fitted(fit := self.estimator, "traces_")
        self.ax_, self.lines_ = get_axes(ax), []
        losses = fit.center_loss_ + fit.traces_[:MOST_CHAINS] / fit.beta_
        times = np.arange(0, n_times := losses.shape[1], n_times // MOST_POINTS + 1)
        for number, chain in enumerate(losses):
            name = ("from the module's parameters", "from far away")[number % 2]
            style = {"color": f"C{number % 2}", "linewidth": 0.7, "label": name * (number < 2)}
            self.lines_ += self.ax_.plot(times, chain[times], **styled(style, line_style))
        self.ax_.axhline(fit.center_loss_, color="0.2", linestyle="--", label="the module's loss")
        start = fit.first_counted_, fit.center_loss_
        self.ax_.plot(*start, "^", color="0.2", zorder=3, label="counted from here")
        # The far chains begin at losses that would flatten all the rest.
        shown = np.r_[losses[:, fit.first_counted_ :].ravel(), fit.center_loss_]
        keep_in_view(self.ax_, [shown.min(), shown.max() + np.ptp(shown)])
        error = f"± {fit.se_:.2g}" if np.isfinite(fit.se_) else "with no error bar"
        title = f"{fit.value_:.4g} {error}" + " (not converged)" * (not fit.converged_)
        self.ax_.set(xlabel="step of the chain", ylabel="loss", title=title)
        whole_ticks(self.ax_.xaxis)
        finish(self.ax_)
        self.figure_ = self.ax_.figure
        return self
