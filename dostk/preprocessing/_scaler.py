"""GlobalScaler."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from dostk._io.schema import stored
from dostk._simd.arrays import Array, row_batches
from dostk._validation.checks import check_flag
from dostk._validation.fitting import all_or_nothing


@stored("GlobalScaler", "mean_ scale_")
class GlobalScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Subtract one mean from all features, and divide them by one scale.

    This is the centring behind the published curves for images. Centring each pixel on its own,
    as ``StandardScaler`` does, gives another density of states. The scale changes no curve.

    Parameters
    ----------
    with_std : bool, default=True
        Whether to divide by the standard deviation of all entries.

    Attributes
    ----------
    mean_ : float
        The mean of all entries.
    scale_ : float
        Their standard deviation; 1 if that is 0 or ``with_std`` is False.

    Examples
    --------
    >>> from dostk import GlobalScaler
    >>> GlobalScaler(with_std=False).fit_transform([[0, 2], [4, 6]])
    array([[-3., -1.],
           [ 1.,  3.]])
    """

    def __init__(self, with_std: bool = True) -> None:
        self.with_std = with_std

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Compute the mean and the scale of ``X``; ``y`` is ignored."""
        with_std = check_flag("with_std", self.with_std)
        rows = validate_data(self, X)
        low, high = float(rows.min()), float(rows.max())
        # In units of a power of two near the largest entry, no square overflows or vanishes.
        unit = math.ldexp(1, math.frexp(max(-low, high))[1] - 1)
        batches = [rows[batch] for batch in row_batches(*rows.shape)]
        mean = sum(np.sum(batch.astype(np.float64) / unit) for batch in batches) / rows.size
        spread = sum(np.sum((batch.astype(np.float64) / unit - mean) ** 2) for batch in batches)
        self.mean_ = float(mean * unit) if low < high else low
        self.scale_ = math.sqrt(spread / rows.size) * unit if with_std and low < high else 1.0
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return ``(X - mean_) / scale_``."""
        check_is_fitted(self)
        rows: Array = validate_data(self, X, dtype=[np.float64, np.float32], reset=False, copy=True)
        for batch in row_batches(*rows.shape):
            rows[batch] = (rows[batch].astype(np.float64) - self.mean_) / self.scale_
        return rows

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return ``X * scale_ + mean_``."""
        check_is_fitted(self)
        return np.asarray(check_array(X, dtype=[np.float64, np.float32]) * self.scale_ + self.mean_)
