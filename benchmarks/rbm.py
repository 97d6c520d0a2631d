"""One epoch of a 784×500 RBM on Fashion-MNIST, in batches of 64."""

import warnings

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

from dostk import StackedRBM

from .common import fashion, optional, seconds, two_threads_over_one, unit

THESIS_WIDTHS = (500, 250, 120, 60, 30, 25, 20, 15, 10, 5)


def epoch(X, n_gibbs_steps):
    model = StackedRBM((500,), n_gibbs_steps=n_gibbs_steps, n_updates=938, random_state=0)
    with threadpool_limits(1):
        return seconds(model.fit, X, repeat=3)


class Epoch:
    def setup(self):
        self.X = fashion()[0] > 127

    @unit("seconds")
    def track_one_gibbs_step(self):
        return epoch(self.X, 1)

    @unit("ratio")
    def track_speed_over_scikit_learn(self):
        peer = BernoulliRBM(500, learning_rate=0.05, batch_size=64, n_iter=1, random_state=0)
        with threadpool_limits(1):
            return seconds(peer.fit, np.float32(self.X), repeat=3) / epoch(self.X, 1)

    @unit("ratio")
    def track_two_threads_over_one(self):
        return two_threads_over_one(StackedRBM((500,), n_updates=938, random_state=0), self.X)

    def peakmem_ten_layers(self):
        with warnings.catch_warnings(action="ignore"):
            StackedRBM(THESIS_WIDTHS, n_updates=100, random_state=0).fit(self.X)


class Torch:
    def setup(self):
        self.torch, self.X = optional("torch"), fashion()[0] > 127

    @unit("ratio")
    def track_speed_over_torch_at_ten_steps(self):
        torch = self.torch
        torch.set_num_threads(1)

        def train(X):
            W, b, c = 0.01 * torch.randn(784, 500), torch.zeros(784), torch.zeros(500)
            q = torch.full((64, 500), 0.5)
            for data in X.split(64):
                for _ in range(10):
                    v = torch.bernoulli(torch.sigmoid(torch.bernoulli(q) @ W.T + b))
                    q = torch.sigmoid(v @ W + c)
                p = torch.sigmoid(data @ W + c)
                W += 0.05 * (data.T @ p / len(data) - v.T @ q / 64)
                b += 0.05 * (data.mean(0) - v.mean(0))
                c += 0.05 * (p.mean(0) - q.mean(0))

        return seconds(train, torch.from_numpy(np.float32(self.X))) / epoch(self.X, 10)
