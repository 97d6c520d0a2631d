"""A fitted Ising model: its couplings, and what it predicts against the data."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dostk._simd.arrays import Array
from dostk._validation.pipelines import final_input, final_step
from dostk.ising import PairwiseIsing
from dostk.ising._exact import exact_moments
from dostk.ising._model import covariance, moments_of
from dostk.ising._predictions import choose_triplets, predictions
from dostk.plotting._canvas import (
    Panels,
    explain,
    finish,
    get_axes,
    keep_in_view,
    listed,
    whole_ticks,
)

LEAST_MODEL_ROWS, MOST_MODEL_VALUES = 50_000, 5 * 10**7

Pair = tuple[Any, Any]  # of the data and of the model


class PairwiseIsingDisplay:
    """The couplings as a map, what was fitted, and what was not: P(K) and triplets.

    Any converged fit matches the means and the correlations. Only the last two panels test the
    model. Their error bars are two standard errors, from blocks of consecutive rows.

    Parameters
    ----------
    couplings : ndarray of shape (n, n)
        J.
    data_moments, model_moments : ndarray of shape (n, n) or None, default=None
        Means of ``s_i s_j``, with the means of ``s_i`` on the diagonal. Without them only the
        couplings are drawn.
    synchrony, triplets : tuple or None, default=None
        For the data and then the model, a pair of values and standard errors: of the share of rows
        with K spins on, and of the connected correlations of up to 300 triplets.

    Attributes
    ----------
    ax_ : Axes or ndarray of three Axes
        Where it drew the couplings, the means and the correlations.
    prediction_ax_ : ndarray of Axes
        Where it drew P(K) and the triplets; empty if it did not.
    figure_, image_
        Their figure, and the map.
    """

    def __init__(
        self,
        couplings: Array,
        data_moments: Array | None = None,
        model_moments: Array | None = None,
        *,
        synchrony: Pair | None = None,
        triplets: Pair | None = None,
    ) -> None:
        self.couplings = couplings
        self.data_moments = data_moments
        self.model_moments = model_moments
        self.synchrony = synchrony
        self.triplets = triplets

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike | None = None, *, ax: Panels = None
    ) -> Self:
        """Draw a fitted model or pipeline, with its moments against those of ``X`` if given."""
        model = final_step(estimator, PairwiseIsing)
        if X is None:
            return cls(model.couplings_).plot(ax=ax)
        bits = model._bits(final_input(estimator, X))
        rng = np.random.default_rng(model._seed)
        count = min(max(10 * len(bits), LEAST_MODEL_ROWS), MOST_MODEL_VALUES // bits.shape[1])
        drawn, groups = model._many_rows(count, rng, "The model's moments")
        chosen = choose_triplets(bits.shape[1], rng)
        theirs, ours = (
            predictions(bits, np.arange(len(bits)), chosen),
            predictions(drawn, groups, chosen),
        )
        checks = {"synchrony": (theirs[0], ours[0]), "triplets": (theirs[1], ours[1])}
        moments = exact_moments(model._model()).matrix if model._is_small() else moments_of(drawn)
        return cls(model.couplings_, moments_of(bits), moments, **checks).plot(ax=ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw on a new figure or five axes. Three get no predictions, and one the couplings."""
        data, model = self.data_moments, self.model_moments
        most = 1 if data is None or model is None else 5 if self.synchrony and self.triplets else 3
        count = len(listed(ax)) if ax is not None and len(listed(ax)) in (1, 3) else most
        axes = np.ravel(get_axes(ax, min(count, most), min(most, 3)))
        self.ax_, self.prediction_ax_ = axes[:3] if len(axes) > 1 else axes[0], axes[3:]
        first, *others = axes[:3]
        self.figure_ = first.figure
        reach = np.abs(self.couplings).max() or 1
        self.image_ = first.imshow(self.couplings, cmap="RdBu_r", vmin=-reach, vmax=reach)
        first.figure.colorbar(self.image_, ax=first, label="coupling J")
        first.set(xlabel="spin", ylabel="spin")
        whole_ticks(first.xaxis, first.yaxis)
        if data is not None and model is not None and others:
            pairs = np.triu_indices(len(data), 1)
            comparisons = {
                "means": (data.diagonal(), model.diagonal()),
                "connected correlations": (covariance(data)[pairs], covariance(model)[pairs]),
            }
            for panel, (title, values) in zip(others, comparisons.items(), strict=True):
                panel.plot(*values, ".", markersize=4)
                _against_the_diagonal(panel, title)
        if self.synchrony and self.triplets and len(self.prediction_ax_):
            _draw_synchrony(self.prediction_ax_[0], *self.synchrony)
            (x, x_se), (y, y_se) = self.triplets
            panel = self.prediction_ax_[1]
            panel.errorbar(
                x, y, 2 * y_se, 2 * x_se, ".", markersize=4, ecolor="0.75", elinewidth=0.6
            )
            _against_the_diagonal(panel, "connected triplets (not fitted)")
            explain(panel)
            finish(panel)
        return self


def _against_the_diagonal(ax: Axes, title: str) -> None:
    """The origin stays in view, or a tiny difference could fill the panel."""
    ax.axline((0, 0), slope=1, color="k", linewidth=0.8)
    ax.set(xlabel="data", ylabel="model", title=title)
    ax.locator_params(nbins=5)


def _draw_synchrony(ax: Axes, data: Pair, model: Pair) -> None:
    for (shares, se), style, name in ((data, "o", "data"), (model, "-", "model")):
        seen = np.flatnonzero(shares)
        ax.errorbar(seen, shares[seen], 2 * se[seen], fmt=style, markersize=4, label=name)
    ax.set(xlabel="spins on, K", ylabel="P(K)", yscale="log", title="synchrony")
    keep_in_view(ax, [data[0][data[0] > 0].min() / 10, ax.dataLim.y1])
    explain(ax)
    whole_ticks(ax.xaxis)
    finish(ax)
