"""ImageResizer."""

import math
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int
from dostk._validation.fitting import all_or_nothing

MAX_SIDE = 4096
# The filter gives a weight of some 1e-17, in place of 0, to a pixel just beyond its reach.
RESIDUE = 1e-15


@stored("ImageResizer", "image_shape_ _size _n_features_out")
class ImageResizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Resize flattened images with Pillow's antialiased bilinear filter.

    Values are filtered in single precision and are not rounded to integers.

    Parameters
    ----------
    size : int or (int, int), default=(10, 10)
        The new height and width.
    image_shape : "square" or tuple of int, default="square"
        The present (height, width), or (height, width, channels). One entry may be -1.

    Attributes
    ----------
    image_shape_ : tuple of int
        The (height, width, channels) of the input.

    Examples
    --------
    >>> import numpy as np
    >>> from dostk import ImageResizer
    >>> ImageResizer(size=(10, 10)).fit_transform(np.zeros((3, 784))).shape
    (3, 100)
    """

    def __init__(
        self, size: int | tuple[int, int] = (10, 10), image_shape: str | tuple[int, ...] = "square"
    ) -> None:
        self.size = size
        self.image_shape = image_shape

    @all_or_nothing
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check that the rows of ``X`` are images of ``image_shape``; ``y`` is ignored."""
        size: Any = (self.size, self.size) if isinstance(self.size, Integral) else self.size
        if np.shape(size) != (2,):
            raise ValueError(f"size must be an integer or (height, width), got {self.size!r}.")
        self._size = tuple(check_int("Each entry of size", side, 1, MAX_SIDE) for side in size)
        n_features = validate_data(self, X).shape[1]
        square = isinstance(self.image_shape, str) and self.image_shape == "square"
        shape: Any = (math.isqrt(n_features),) * 2 if square else self.image_shape
        try:
            if np.shape(shape) not in ((2,), (3,)):
                raise ValueError
            self.image_shape_ = (*np.empty(n_features).reshape(shape).shape, 1)[:3]
        except (TypeError, ValueError):
            raise ValueError(
                f"Rows of {n_features} features are not images of "
                f"image_shape={self.image_shape!r}. Give their (height, width) or "
                "(height, width, channels)."
            ) from None
        self._n_features_out = math.prod(self._size) * self.image_shape_[2]
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the resized images, one per row."""
        check_is_fitted(self, "image_shape_")
        images = validate_data(self, X, reset=False).reshape(-1, *self.image_shape_)
        height, width = self._size
        resized = np.empty((len(images), height, width, images.shape[3]))
        for index, channel in np.ndindex(len(images), images.shape[3]):
            plane = images[index, :, :, channel].astype(np.float64)
            # A power of two brings any values into the range of single precision, exactly.
            unit = math.ldexp(1, math.frexp(np.abs(plane).max())[1] - 1)
            image = Image.fromarray((plane / unit).astype(np.float32))
            small = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float64)
            resized[index, :, :, channel] = unit * np.where(np.abs(small) < RESIDUE, 0, small)
        return resized.reshape(len(images), -1)
