"""What the models of binary data share: scores, the user's coding, and ln Z on first use."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dostk._binary.rows import BinaryRows
from dostk._runtime.running import fingerprint
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator, make_generator
from dostk._validation.checks import check_int, check_limit
from dostk._validation.warning import warn
from dostk.exceptions import SlowMixingWarning

MAX_VALUES = 2**34
MAX_SAMPLED_VALUES = 2**31

T = TypeVar("T")


class BinaryDensity(DensityMixin, BaseEstimator, ABC):
    random_state: RandomState

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coding")

    def __dir__(self) -> list[str]:
        """Hide what is computed on first use: a notebook reads every attribute that it finds."""
        kind, names = type(self), object.__dir__(self)
        lazy = {name for name in names if isinstance(getattr(kind, name, None), property)}
        shown = (name for name in names if not (name in lazy and name.endswith("_")))
        return [name for name in shown if hasattr(self, name)]

    @abstractmethod
    def score_samples(self, X: ArrayLike) -> Array: ...

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean of :meth:`score_samples`; ``y`` is ignored."""
        return float(np.mean(self.score_samples(X)))

    def _bits(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        rows = BinaryRows.validate(self, X, fitting=False)
        if rows.missing is not None:
            raise ValueError("Frequencies of rows need whole rows; drop those with missing values.")
        return rows.bits()

    def _check_values(self, count: int) -> None:
        check_limit("rows × units", count, MAX_VALUES, "Use fewer rows at a time.")

    def _remember(self, rows: BinaryRows | None) -> None:
        """End a fit. The seed is fixed now, so that a later ln Z is the same in every copy."""
        if rows is not None:
            self._coding = rows.coding()
        self._seed = int(make_generator(self.random_state, "partition").integers(2**62))
        self._cache: dict[str, Any] = {}

    def _cached(
        self,
        parameters: Iterable[Array],
        compute: Callable[[np.random.Generator], T],
        name: str = "",
    ) -> T:
        """Compute once for these parameters, but repeat the warnings on every use."""
        key, cache = (
            fingerprint(*parameters),
            self._cache.setdefault(name, {}) if name else self._cache,
        )
        if cache.get("key") != key:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                value = compute(np.random.default_rng(self._seed))
            cache.update(key=key, value=value, doubts=[str(each.message) for each in caught])
        for doubt in cache["doubts"]:
            warn(SlowMixingWarning, doubt)
        result: T = cache["value"]
        return result

    def _sampling_generator(self, n_samples: int, random_state: RandomState) -> np.random.Generator:
        check_is_fitted(self)
        count = check_int("n_samples", n_samples) * self.n_features_in_
        check_limit("rows × units to draw", count, MAX_SAMPLED_VALUES, "Draw fewer rows at a time.")
        return drawing_generator(random_state, self.random_state, "samples")

    def _decode(self, bits: Array) -> Array:
        return np.where(bits, self._coding[1], self._coding[0]).astype(
            self._coding.dtype, copy=False
        )


def coding_of(model: BinaryDensity) -> Array:
    """Return the values for off and on in the data that a model was fitted to."""
    check_is_fitted(model)
    return model._coding
