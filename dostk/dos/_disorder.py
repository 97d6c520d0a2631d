"""The result of an average over data sets, or over samples of disorder."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from dostk._io.schema import stored
from dostk._simd.arrays import Array


@stored("QuenchedAverage")
class QuenchedAverage(Bunch):
    """What :func:`quenched_average` returns: a Bunch, whose statistics can be combined."""

    __module__ = "dostk.dos"  # which pickles name

    def jackknife(self, function: Callable[[dict[str, Array]], ArrayLike]) -> Bunch:
        """Give a function of the statistics' means an error, by leaving out one data set at a time.

        Parameters
        ----------
        function : callable
            It takes a dict of the means by name, and returns a number or an array.

        Returns
        -------
        Bunch
            ``value``, the function of the means over all data sets, and its standard error ``se``.
        """
        if not self.samples:
            raise ValueError("There is nothing to combine. Give quenched_average a statistic.")
        n = len(next(iter(self.samples.values())))

        def without(left_out: list[int]) -> Array:
            means = {
                k: np.delete(v, left_out, axis=0).mean(axis=0) for k, v in self.samples.items()
            }
            return np.asarray(function(means), np.float64)

        with np.errstate(invalid="ignore"):
            scatter = np.std([without([k]) for k in range(n)], axis=0)
        return Bunch(value=without([])[()], se=np.sqrt(n - 1) * scatter)
