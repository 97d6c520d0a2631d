"""Networks beyond ±1 sign ones. ``python -m benchmarks.networks IMAGES ...`` times the largest."""

import resource
import sys
import time

import numpy as np

from dostk import GlobalScaler, WangLandauDoS
from dostk.datasets import make_teacher
from dostk.networks import Conv2d, Dense, MaxPool2d, Network

from .common import fashion, optional, seconds, seconds_per_proposal, unit

# The 75,958 weights of Pakman, Kreimer and Berchenko.
CONVOLUTIONAL = Network([Conv2d(6, 3, padding=1), MaxPool2d(2), Dense(64)], (1, 28, 28))


def images(count):
    X, y = fashion()
    return GlobalScaler().fit(X).transform(X[:count]), y[:count]


class Twins:
    """Time per proposal over that of the same network with ±1 weights and sign units."""

    cases = {  # noqa: RUF012
        "ternary 101-1": (101, 101, (), 2, {"weight_values": "ternary"}),
        "gaussian 101-1": (101, 101, (), 2, {"weight_values": "gaussian"}),
        "gaussian 784-1": (392, 784, (), 2, {"weight_values": "gaussian"}),
        "relu 100-20-1": (100, 100, (20,), 2, {"activation": "relu"}),
        "relu 100-20-10": (200, 100, (20,), 10, {"activation": "relu"}),
        "relu 784-64-10": (100, 784, (64,), 10, {"activation": "relu"}),
        "relu 100-20-20-10": (100, 100, (20, 20), 10, {"activation": "relu"}),
    }
    params = (tuple(cases),)

    @unit("ratio")
    def track_time_over_twin(self, name):
        n_rows, n_features, hidden, n_classes, options = self.cases[name]
        data = make_teacher(n_rows, n_features, n_classes=n_classes, random_state=0)
        steps = 4 * 10**9 // n_rows // (20 if len(hidden) > 1 else 1)
        ours = seconds_per_proposal(WangLandauDoS(hidden, **options), data, steps)
        return ours / seconds_per_proposal(WangLandauDoS(hidden), data, steps)


class Convolutional:
    params = ((30, 100),)
    timeout = 600

    def setup(self, n_images):
        self.torch, self.data = optional("torch"), images(n_images)

    @unit("ratio")
    def track_proposals_over_torch(self, n_images):
        """Against one forward pass and count of errors per proposal, one thread each."""
        torch, nn = self.torch, self.torch.nn
        torch.set_num_threads(1)
        module = nn.Sequential(
            *(nn.Conv2d(1, 6, 3, padding=1, bias=False), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(1176, 64, bias=False), nn.ReLU(), nn.Linear(64, 10, bias=False)),
        )
        X, y = (torch.tensor(each) for each in self.data)
        X = X.float().reshape(-1, 1, 28, 28)

        def propose():
            for _ in range(200):
                (module(X).argmax(axis=1) != y).sum()

        with torch.inference_mode():
            theirs = seconds(propose, repeat=3) / 200
        options = {"network": CONVOLUTIONAL, "classes": range(10)}
        return theirs / seconds_per_proposal(WangLandauDoS(**options), self.data, 20 * 32 * 75_958)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        start = time.perf_counter()
        model = WangLandauDoS(
            network=CONVOLUTIONAL,
            classes=np.arange(10),
            tol=0.5,
            max_steps=10**13,
            max_time=3600,
            n_jobs=2,
            random_state=0,
        )
        dos = model.fit(*images(count)).dos_
        lowest, peak = dos.min_energy, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{count} images: {time.perf_counter() - start:.0f} s, {peak:.2f} GiB, converged: "
            f"{model.converged_}, ln P({lowest}) = {dos.log_probability[lowest]:.2f} +- "
            f"{dos.entropy_se[lowest]:.2f}, {model.n_steps_:.2g} steps",
            flush=True,
        )
