"""HierarchicalFeatureModel."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from dostk._binary.counts import divergence_from_counts
from dostk._binary.density import BinaryDensity
from dostk._binary.rows import BinaryRows
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_limit, check_option
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning
from dostk.hfm._coupling import critical_distance, estimate_g
from dostk.hfm._gauge import GAUGES, energies
from dostk.hfm._theory import LN2, energy_log_probabilities

MAX_UNITS = 20_000


@stored(
    "HierarchicalFeatureModel",
    "order_ flips_ g_ g_se_ g_in_sample_ critical_distance_ _coding _seed _cache",
)
class HierarchicalFeatureModel(OneToOneFeatureMixin, TransformerMixin, BinaryDensity):
    """The one-parameter model of Xie and Marsili, fitted by maximum likelihood.

    ``p(h)`` is proportional to ``exp(-g * max(m - 1, 0))``, where m is the position of the last
    unit that is on. The fit depends on a *gauge*: the order of the units, and which value of each
    counts as on. A gauge that is chosen on the same rows finds a coupling even in noise, so ``g_``
    also rests on rows that were held out. Scores and samples are those of ``g_in_sample_``.

    g is ``+inf`` if no row has a unit on beyond the first position, and ``-inf`` if the last unit
    is always on. These are proper limits of the model, in which other rows have a log-likelihood
    of ``-inf``; a warning says so.

    Parameters
    ----------
    gauge : {"greedy", "exact", "magnetization"} or None, default="greedy"
        "greedy" fills positions from the last to the first, each time with the unit and value
        that keep the most rows off. "exact" finds the gauge with the largest g, for up to 16
        units. "magnetization" sorts the units by decreasing mean, as the thesis does; it seldom
        finds the model's own gauge, and ``g_se_`` says by how much. None takes the columns as
        they are.
    binarize : float, default=0.5
        Values above it are 1.
    random_state : int, RandomState, Generator or None, default=None
        Seeds ``sample``. The fit is deterministic.

    Attributes
    ----------
    g_ : float
        The coupling: midway between ``g_in_sample_``, which is too high, and the value on rows
        that were held out when the gauge was chosen, which is too low.
    g_se_ : float
        Its error. It covers the noise, and both of those values.
    g_in_sample_ : float
        The maximum-likelihood value in the fitted gauge, which is the thesis's estimate.
    critical_distance_ : float
        ``(ln 2 - g_)`` times the standard deviation of H at ``g = ln 2``. That factor grows with
        the number of units, so compare only layers of equal width.
    order_ : ndarray of shape (n_features,)
        The column at each position.
    flips_ : ndarray of bool of shape (n_features,)
        For each position, whether 0 counts as on: ``transform`` gives ``X[:, order_] ^ flips_``.
    n_features_in_ : int
        The number of units.

    Examples
    --------
    >>> from dostk import HierarchicalFeatureModel
    >>> X = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1]]
    >>> model = HierarchicalFeatureModel(gauge=None).fit(X)
    >>> round(model.g_, 3)
    0.693
    """

    def __init__(
        self,
        gauge: str | None = "greedy",
        *,
        binarize: float = 0.5,
        random_state: RandomState = None,
    ) -> None:
        self.gauge = gauge
        self.binarize = binarize
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the gauge and g for 0/1, ±1 or boolean rows ``X``; ``y`` is ignored."""
        check_option("gauge", self.gauge, GAUGES)
        rows = BinaryRows.validate(self, X, fitting=True)
        n_rows, n_units = rows.shape
        check_limit("units", n_units, MAX_UNITS)
        self._check_values(n_rows * n_units)
        bits = rows.bits()
        self.order_, self.flips_ = GAUGES[self.gauge](bits)
        found = estimate_g(bits, self.gauge, energies(bits, self.order_, self.flips_))
        self.g_, self.g_se_, self.g_in_sample_ = found
        self.critical_distance_ = critical_distance(n_units, self.g_)
        self._remember(rows)
        if math.isinf(self.g_):
            cause = "no unit beyond the first is ever" if self.g_ > 0 else "the last unit is always"
            warn(
                DataWarning,
                f"g is infinite ({self.g_:+}), because in this gauge {cause} on. Rows for which "
                "that is not so have a log-likelihood of -inf.",
            )
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the rows of ``X`` in the fitted gauge, as 0 and 1 of type uint8."""
        return np.asarray(self._bits(X)[:, self.order_] ^ self.flips_).view(np.uint8)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns in the fitted order."""
        return np.asarray(super().get_feature_names_out(input_features)[self.order_])

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-likelihood of each row of ``X``, in nats."""
        levels = energies(self._bits(X), self.order_, self.flips_)
        log_shares = energy_log_probabilities(len(self.order_), self.g_in_sample_)
        return np.asarray(log_shares[levels] - LN2 * np.maximum(levels, 1))

    def kl_divergence(self, X: ArrayLike) -> float:
        """Return the divergence of the model from the frequencies of the rows of ``X``, in nats.

        It is too high when many rows are rare, and then there is a warning.
        """
        return divergence_from_counts(self._bits(X), self.score(X))

    def sample(self, n_samples: int = 1, *, random_state: RandomState = None) -> Array:
        """Draw independent rows exactly.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the columns and the coding that ``fit`` saw.
        """
        rng = self._sampling_generator(n_samples, random_state)
        positions = np.arange(len(self.order_))
        shares = np.exp(energy_log_probabilities(len(positions), self.g_in_sample_))
        last = rng.choice(positions, (n_samples, 1), p=shares)
        coins = rng.integers(2, size=(n_samples, len(positions)), dtype=bool)
        states = coins & (positions <= last) | (positions == last) & (last > 0)
        return self._decode((states ^ self.flips_)[:, np.argsort(self.order_)])
