"""Filters, samples and learning curves of a stack."""

import math
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_int
from dostk._validation.pipelines import final_step
from dostk.plotting._canvas import (
    Panels,
    curve_style,
    finish,
    get_axes,
    keep_in_view,
    whole_ticks,
)
from dostk.rbm import StackedRBM


def _mosaic(images: Array) -> Array:
    """Lay images out in a grid, with NaN between them."""
    count, height, width = images.shape
    n_columns = math.ceil(math.sqrt(count))
    n_rows = math.ceil(count / n_columns)
    grid = np.full((n_rows * n_columns, height + 1, width + 1), np.nan)
    grid[:count, :-1, :-1] = images
    grid = grid.reshape(n_rows, n_columns, *grid.shape[1:]).swapaxes(1, 2)
    return grid.reshape(n_rows * (height + 1), -1)[:-1, :-1]


def _show(
    ax: Axes, rows: ArrayLike, shape: tuple[int, int] | None, noun: str, **style: Any
) -> AxesImage:
    """Draw rows as images or, if they are one value high, as a matrix."""
    flat = np.asarray(rows, np.float64)
    if flat.ndim != 2:
        raise ValueError(f"Expected one flattened image per row, got the shape {flat.shape}.")
    side = math.isqrt(flat.shape[1])
    shape = shape or ((side, side) if side**2 == flat.shape[1] else (1, flat.shape[1]))
    if len(shape) != 2 or math.prod(shape) != flat.shape[1]:
        raise ValueError(f"Rows of {flat.shape[1]} values are not images of shape {shape}.")
    if shape[0] == 1:
        ax.set(xlabel="feature", ylabel=noun)
        whole_ticks(ax.xaxis, ax.yaxis)
        return ax.imshow(flat, interpolation="nearest", aspect="auto", **style)
    ax.set(xticks=[], yticks=[], facecolor="0.6")
    return ax.imshow(_mosaic(flat.reshape(-1, *shape)), interpolation="nearest", **style)


class FiltersDisplay:
    """Hidden units' weights as images: red is positive, and each has its own scale.

    Parameters
    ----------
    filters : array-like of shape (n_filters, n_features)
        One unit per row.
    image_shape : (int, int) or None, default=None
        None is a square if that fits. Otherwise, or with a height of 1, the rows form a matrix.

    Attributes
    ----------
    ax_, figure_, image_
        Where and what it drew.
    """

    def __init__(self, filters: ArrayLike, *, image_shape: tuple[int, int] | None = None) -> None:
        self.filters = filters
        self.image_shape = image_shape

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        layer: int = 0,
        n_filters: int = 64,
        image_shape: tuple[int, int] | None = None,
        ax: Panels = None,
    ) -> Self:
        """Draw the first units of ``coefs_[layer]``, multiplied through the layers below."""
        coefs = final_step(estimator, StackedRBM).coefs_
        weights = coefs[check_int("layer", layer, 0, len(coefs) - 1)]
        weights = weights[:, : check_int("n_filters", n_filters)]
        for below in coefs[:layer][::-1]:
            weights = below @ weights
        return cls(weights.T, image_shape=image_shape).plot(ax=ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        filters = np.asarray(self.filters, np.float64)
        scaled = filters / (np.abs(filters).max(axis=-1, keepdims=True) + 1e-300)
        self.ax_ = get_axes(ax)
        self.figure_ = self.ax_.figure
        self.image_ = _show(
            self.ax_, scaled, self.image_shape, "hidden unit", cmap="RdBu_r", vmin=-1, vmax=1
        )
        return self


class SamplesDisplay:
    """Rows as images.

    Parameters
    ----------
    samples : array-like of shape (n_samples, n_features)
        One image per row.
    image_shape : (int, int) or None, default=None
        None is a square if that fits. Otherwise, or with a height of 1, the rows form a matrix.

    Attributes
    ----------
    ax_, figure_, image_
        Where and what it drew.
    """

    def __init__(self, samples: ArrayLike, *, image_shape: tuple[int, int] | None = None) -> None:
        self.samples = samples
        self.image_shape = image_shape

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        n_samples: int = 64,
        image_shape: tuple[int, int] | None = None,
        ax: Panels = None,
        random_state: RandomState = None,
    ) -> Self:
        """Draw rows that a fitted stack generates."""
        samples = final_step(estimator, StackedRBM).sample(n_samples, random_state=random_state)
        return cls(samples, image_shape=image_shape).plot(ax=ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        self.ax_ = get_axes(ax)
        self.figure_ = self.ax_.figure
        self.image_ = _show(self.ax_, self.samples, self.image_shape, "sample", cmap="gray_r")
        return self


class LearningCurvesDisplay:
    """Each layer's reconstruction error against its updates.

    Parameters
    ----------
    curves : list of ndarray of shape (n_points, 2)
        A stack's ``learning_curves_``.

    Attributes
    ----------
    ax_, figure_, lines_
        Where and what it drew.
    """

    def __init__(self, curves: list[Array]) -> None:
        self.curves = curves

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Panels = None) -> Self:
        """Draw the curves of a fitted stack."""
        return cls(final_step(estimator, StackedRBM).learning_curves_).plot(ax=ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        self.lines_ = [
            ax.plot(*curve.T, **curve_style(ax, {"label": f"layer {depth}"}, 0, len(curve) < 10))[0]
            for depth, curve in enumerate(self.curves, 1)
        ]
        ax.set(xlabel="updates", ylabel="reconstruction error per unit")
        keep_in_view(ax, [0, ax.dataLim.y1])
        whole_ticks(ax.xaxis)
        finish(ax)
        return self
