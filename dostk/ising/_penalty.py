"""The L2 penalty, which pulls toward independent spins with the data's means m.

In centred spins the model is sum_{i<j} J_ij (s_i - m_i)(s_j - m_j) + (h + J m) . s. The penalty is
on J, on V, and on the distance of h + J m from atanh(m). One on h itself would pull a quiet unit
toward being on half of the time, and couplings would grow to keep it quiet.

Two quiet units are seldom on together. The logarithm of so small a count is too low on average,
and over many pairs that adds up to a repulsion. So their coupling is held more firmly.
"""

from typing import NamedTuple, Self

import numpy as np

from dostk._simd.arrays import Array, row_batches
from dostk.ising._data import Data
from dostk.ising._model import Terms, centred, join, uncentred

# The penalty on a coupling is up to this many times alpha. Half of the excess is left where
# independent units would be in their rarer states together in this many rows.
FIRMEST, FEW_EVENTS = 8, 10


class Penalty(NamedTuple):
    alpha: float
    means: Array
    firmness: Array  # times alpha, for each term of the matrix

    @classmethod
    def around(cls, alpha: float, means: Array, n_rows: float) -> Self:
        rates = (1 - np.abs(means)) / 2
        firmness = 1 + (FIRMEST - 1) / (1 + n_rows * np.outer(rates, rates) / FEW_EVENTS)
        return cls(alpha, means, join(firmness, np.ones(len(means))))

    @classmethod
    def of(cls, alpha: float, data: Data, missing: Array | None) -> Self:
        """Half a row on and half a row off are added, to keep a constant unit's field finite."""
        n_seen = np.full(data.bits.shape[1], data.n_samples)
        sums = n_seen * data.moments.matrix.diagonal()
        if missing is not None:  # these are off in the data
            weights = np.ones(len(missing)) if data.weights is None else data.weights
            n_missing = sum(weights[rows] @ missing[rows] for rows in row_batches(*missing.shape))
            sums, n_seen = sums + n_missing, n_seen - n_missing
        means = np.clip(sums / (n_seen + 1), -1 + 1e-15, 1 - 1e-15)
        return cls.around(alpha, means, data.n_samples)

    def centre(self) -> Array:
        return np.diag(np.arctanh(self.means))

    def value(self, model: Terms) -> float:
        return self.gradient(model).inner(model._replace(matrix=model.matrix - self.centre())) / 2

    def gradient(self, model: Terms) -> Terms:
        return self.curvature_times(model._replace(matrix=model.matrix - self.centre()))

    def curvature_times(self, step: Terms) -> Terms:
        pulls = self.firmness * uncentred(step.matrix, -self.means)
        return step._replace(matrix=centred(pulls, -self.means)).times(self.alpha)

    def curvature(self, size: int) -> Array:
        """Return it for ``size`` parameters: the upper triangle's, and then the synchrony's."""
        first, second = np.triu_indices(len(self.means))
        fields, places = np.zeros((len(self.means), size)), np.arange(len(first))
        fields[first, places] = self.means[second]
        fields[second, places] = np.where(first == second, 1, self.means[first])
        pairs = self.firmness[first, second] * (first != second)
        others = np.pad(pairs, (0, size - len(first)), constant_values=1)
        return np.asarray(self.alpha * (fields.T @ fields + np.diag(others)))
