"""The Ising model on one thread, with 60,000 samples of J ~ N(0, 0.49/n) and h ~ N(0, 0.04)."""

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from dostk import HierarchicalFeatureModel, PairwiseIsing

from .common import optional, seconds, unit

N_SAMPLES = 60_000


def planted(n):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(0, 0.7 / np.sqrt(n), (n, n)), 1)
    return PairwiseIsing.from_parameters(upper + upper.T, rng.normal(0, 0.2, n), random_state=0)


def rmse(model, truth):
    pairs = (model.couplings_ - truth.couplings_)[np.triu_indices(len(truth.fields_), 1)]
    return np.sqrt(np.mean(np.append(pairs, model.fields_ - truth.fields_) ** 2))


class OneThread:
    def setup(self, *_):
        threadpool_limits(1)


class Fit(OneThread):
    params = (100, 500)

    def setup(self, n):
        super().setup()
        self.truth = planted(n)
        self.X = self.truth.sample(N_SAMPLES, n_steps=30)

    @unit("RMSE")
    def track_error(self, n):
        return rmse(PairwiseIsing(random_state=0).fit(self.X), self.truth)

    @unit("seconds")
    def track_time(self, n):
        return seconds(PairwiseIsing(random_state=0).fit, self.X)


class Peers(OneThread):
    @unit("ratio")
    def track_speed_over_logistic_regression(self):
        X = np.float64(planted(100).sample(N_SAMPLES))

        def per_spin():
            for spin in range(100):
                LogisticRegression().fit(np.delete(X, spin, axis=1), X[:, spin])

        return seconds(per_spin) / seconds(PairwiseIsing(random_state=0).fit, X, repeat=3)

    @unit("ratio")
    def track_exact_fit_speed_over_numpy(self):
        """The peer is L-BFGS over a butterfly transform in NumPy."""
        X = planted(20).sample(N_SAMPLES)
        i, j = np.triu_indices(20)
        masks, target = 1 << i | 1 << j, np.where(i == j, X.mean(0)[i], (X.T @ X)[i, j] / len(X))

        def transform(values):
            for bit in range(20):
                pairs = values.reshape(-1, 2, 2**bit)
                pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
            return values

        def loss(parameters):
            weights = np.exp(transform(np.bincount(masks, parameters, 2**20)))
            total = weights.sum()
            return np.log(total) - parameters @ target, transform(weights / total)[masks] - target

        theirs = seconds(lambda: minimize(loss, np.zeros(len(masks)), jac=True, method="L-BFGS-B"))
        return theirs / seconds(PairwiseIsing().fit, X, repeat=3)

    @unit("updates/s")
    def track_gibbs_rate(self):
        model = planted(100)
        return 1024 * 1000 * 100 / seconds(lambda: model.sample(1024, n_steps=1000), repeat=3)

    @unit("seconds")
    def track_greedy_gauge_of_500_units(self):
        X = np.random.default_rng(0).random((N_SAMPLES, 500)) < 0.1
        return seconds(HierarchicalFeatureModel().fit, X)


class Dwave(OneThread):
    def setup(self):
        super().setup()
        self.samplers = optional("dwave.samplers")

    @unit("ratio")
    def track_gibbs_rate_over_dwave(self):
        model, upper = planted(100), list(zip(*np.triu_indices(100, 1), strict=True))
        problem = dict(enumerate(-model.fields_)), {pair: -model.couplings_[pair] for pair in upper}
        options = {"num_reads": 256, "num_sweeps": 1000, "beta_range": (1, 1)}

        def theirs():
            sampler = self.samplers.SimulatedAnnealingSampler()
            sampler.sample_ising(*problem, proposal_acceptance_criteria="Gibbs", **options)

        return seconds(theirs) / seconds(lambda: model.sample(256, n_steps=1000), repeat=3)
