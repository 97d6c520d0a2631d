"""A fitted Ising model: its couplings, and its moments against the data's."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._simd.arrays import Array
from dostk._validation.pipelines import final_input, final_step
from dostk.ising import PairwiseIsing
from dostk.ising._model import covariance, moments_of
from dostk.plotting._canvas import get_axes, whole_ticks


class PairwiseIsingDisplay:
    """The couplings as a map; and the model's means and correlations against the data's.

    Parameters
    ----------
    couplings : ndarray of shape (n, n)
        J.
    data_moments, model_moments : ndarray of shape (n, n) or None, default=None
        Means of ``s_i s_j``, with the means of ``s_i`` on the diagonal. Without them only the
        couplings are drawn.

    Attributes
    ----------
    ax_ : Axes or ndarray of three Axes
        Where it drew.
    figure_, image_
        Their figure, and the map.
    """

    def __init__(
        self,
        couplings: Array,
        data_moments: Array | None = None,
        model_moments: Array | None = None,
    ) -> None:
        self.couplings = couplings
        self.data_moments = data_moments
        self.model_moments = model_moments

    @classmethod
    def from_estimator(cls, estimator: Any, X: ArrayLike | None = None, *, ax: Any = None) -> Self:
        """Draw a fitted model or pipeline, with its moments against those of ``X`` if given."""
        model = final_step(estimator, PairwiseIsing)
        if X is None:
            return cls(model.couplings_).plot(ax=ax)
        bits = model._bits(final_input(estimator, X))
        return cls(model.couplings_, moments_of(bits), model._moments(len(bits))).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on three axes or a new figure. A single Axes gets the couplings alone."""
        data, model = self.data_moments, self.model_moments
        alone = data is None or model is None or (ax is not None and np.size(ax) == 1)
        self.ax_ = get_axes(ax, 1 if alone else 3)
        first, *others = np.ravel(self.ax_)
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
            for axes, (title, values) in zip(others, comparisons.items(), strict=True):
                axes.plot(*values, ".", markersize=4)
                middle = float(np.mean(values)) if np.size(values) else 0
                axes.axline((middle, middle), slope=1, color="k", linewidth=0.8)
                axes.set(xlabel="data", ylabel="model", title=title)
        return self
