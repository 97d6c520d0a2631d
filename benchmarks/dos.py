"""The density of states."""

import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict

import numpy as np
from threadpoolctl import threadpool_limits

from dostk import (
    ClassicSchedule,
    ExactDoS,
    GlobalScaler,
    JointWangLandauDoS,
    SystemDoS,
    WangLandauDoS,
)
from dostk._simd.dispatch import supported
from dostk.datasets import make_random_labels, make_teacher, select_classes
from dostk.dos import generalization_curve
from dostk.systems import Ising

from .common import fashion, optional, seconds, small_digits, teacher, two_threads_over_one, unit

SEEDS = range(5)
# Teacher data sets at N = P = 101 with 30 to 600 solutions.
FEW_SOLUTIONS = (220, 307, 310)


def converge(model, *data):
    if not model.fit(*data).converged_:
        raise RuntimeError("the run did not converge")


def proposals_per_second(X, y, max_steps=2 * 10**8):
    model = WangLandauDoS(tol=1e-9, max_steps=max_steps, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        elapsed = seconds(model.fit, X, y, repeat=3)
    return model.n_steps_ / elapsed


class Race:
    """Teacher-labelled perceptrons on one core: the median of some data sets, and the worst."""

    cases = {  # noqa: RUF012
        "51": (51, SEEDS, {"tol": 0.05}),
        "51, 800 sweeps": (51, SEEDS, {"schedule": ClassicSchedule(check_interval=800 * 51)}),
        "51, 800 proposals": (51, SEEDS, {"schedule": "classic"}),
        "101": (101, SEEDS, {"tol": 0.1}),
        "101, few solutions": (101, FEW_SOLUTIONS, {"tol": 0.1}),
    }
    params = (tuple(cases), ("median", "max"))
    param_names = ("case", "summary")

    def setup_cache(self):
        times, errors = defaultdict(list), defaultdict(list)
        long = WangLandauDoS(tol=0.01, random_state=1)
        truths = {(51, seed): long.fit(*teacher(51, seed)).dos_.entropy for seed in SEEDS}
        for name, (n, seeds, options) in self.cases.items():
            for seed in seeds:
                model = WangLandauDoS(random_state=0, **options)
                times[name].append(seconds(converge, model, *teacher(n, seed)))
                errors[name].append(
                    np.abs(model.dos_.entropy - truths.get((n, seed), np.nan)).max()
                )
        return times, errors

    setup_cache.timeout = 1800

    @unit("seconds")
    def track_time(self, cache, case, summary):
        return getattr(np, summary)(cache[0][case])

    @unit("nats")
    def track_error_of_the_worst_level(self, cache, case, summary):
        """Against a run to tol=0.01, which only N = 51 has."""
        return getattr(np, summary)(cache[1][case])


class Curve:
    """generalization_curve on 1,000 test rows, over the fit."""

    params = ((51, 101), ("median", "max"))
    param_names = ("n", "summary")

    def setup_cache(self):
        ratios = defaultdict(list)
        for n, seed in itertools.product(self.params[0], SEEDS):
            X, y = make_teacher(n + 1000, n, random_state=seed)
            model = WangLandauDoS(random_state=0)
            with threadpool_limits(1):
                fit = seconds(converge, model, X[:n], y[:n])
                ratios[n].append(seconds(generalization_curve, model, X[n:], y[n:]) / fit)
        return ratios

    @unit("ratio")
    def track_time_over_the_fit(self, ratios, n, summary):
        return getattr(np, summary)(ratios[n])


class Kernel:
    @unit("proposals/s")
    def track_rate(self):
        return proposals_per_second(*teacher(101, 0))

    @unit("ratio")
    def track_two_threads_over_one(self):
        model = WangLandauDoS(tol=1e-9, max_steps=10**9, random_state=0)
        return two_threads_over_one(model, *teacher(101, 0))

    @unit("networks/s")
    def track_enumeration(self):
        return 2**30 / seconds(ExactDoS().fit, *make_teacher(25, 30, random_state=0))


class InstructionSets:
    params = ("avx2", "baseline")

    def setup(self, name):
        if len(supported()) < 3:
            raise NotImplementedError("needs AVX-512")

    @unit("ratio")
    def track_rate_over_avx512(self, name):
        root = os.path.dirname(os.path.dirname(__file__))
        code = f"import sys; sys.path.append({root!r}); import benchmarks.dos as b; "
        code += "print(b.proposals_per_second(*b.teacher(101, 0), 10**8))"

        def rate(chosen):
            options = {"env": os.environ | {"DOSTK_SIMD": chosen}, "cwd": tempfile.gettempdir()}
            return float(subprocess.check_output([sys.executable, "-c", code], **options))

        return rate(name) / rate("avx512")


class Flatwalk:
    def setup(self):
        self.flatwalk = optional("flatwalk")

    @unit("ratio")
    def track_rate_over_flatwalk(self):
        """Its batched mode: 1,024 walkers, single flips, margins updated in NumPy."""
        (X, y), n, n_walkers, n_trials = teacher(101, 0), 101, 1024, 3 * 10**6
        columns = np.float32(X * (2 * y - 1)[:, None]).T.copy()
        weights = np.random.default_rng(0).choice(np.float32([-1, 1]), (n_walkers, n))
        walkers = np.arange(n_walkers)

        def propose(state, rng):
            state, flipped = state.copy(), rng.integers(n, size=n_walkers)
            state[walkers, flipped] *= -1
            state[:, n:] += 2 * state[walkers, flipped][:, None] * columns[flipped]
            return state, np.zeros(n_walkers)

        def theirs():
            config = self.flatwalk.WLConfig(self.flatwalk.Bin1D(-0.5, n + 0.5, n + 1))
            self.flatwalk.WLDriver(config).run_batched(
                np.hstack([weights, weights @ columns]),
                lambda state: np.zeros(n_walkers),
                lambda state: np.count_nonzero(state[:, n:] <= 0, axis=1),
                propose,
                n_walkers,
                max_trials=n_trials,
                rng=np.random.default_rng(0),
            )

        return proposals_per_second(X, y) / (n_trials / seconds(theirs, repeat=3))


class Images:
    """The paper's largest cases, on two cores."""

    params = ("784-1", "100-151-1", "100-20-10")

    def setup(self, network):
        options = {"n_jobs": 2, "random_state": 0}
        if network == "784-1":
            X, y = fashion()
            images, labels = select_classes(X, y, {0: 196, 1: 196})
            self.case = WangLandauDoS(**options), GlobalScaler().fit(X).transform(images), labels
        elif network == "100-151-1":
            self.case = WangLandauDoS((151,), **options), *small_digits({0: 70, 1: 70})
        else:
            data = small_digits(dict.fromkeys(range(10), 20))
            self.case = WangLandauDoS((20,), tol=0.25, **options), *data

    @unit("seconds")
    def track_time(self, network):
        return seconds(converge, *self.case)


class Windows:
    """Time to tol on two cores."""

    params = (("100-20-10", "784 rows", "32 x 32"), (1, 2, 4))
    param_names = ("case", "n_windows")

    def setup(self, case, n_windows):
        options = {"tol": 0.25, "n_windows": n_windows, "n_jobs": 2, "random_state": 0}
        if case == "32 x 32":
            self.case = SystemDoS(**options | {"tol": 0.1}), Ising.lattice((32, 32))
        elif case == "784 rows":
            X, y = fashion()
            images, labels = select_classes(X, y, {0: 392, 1: 392})
            self.case = WangLandauDoS(**options), GlobalScaler().fit(X).transform(images), labels
        else:
            self.case = WangLandauDoS((20,), **options), *small_digits(dict.fromkeys(range(10), 20))

    @unit("seconds")
    def track_time(self, case, n_windows):
        return seconds(converge, *self.case)


class Joint:
    @unit("seconds")
    def track_51_weights_40_and_40_rows(self):
        model = JointWangLandauDoS(tol=0.1, energy_range=(0, 10), n_jobs=2, random_state=0)
        return seconds(converge, model, *make_teacher(80, 51, random_state=0), np.arange(80) >= 40)


class Growth:
    """A step should cost time as the rows, and the run memory as rows × features."""

    params = ((400, 4000), (800, 8000))
    param_names = ("rows", "features")

    def setup(self, rows, features):
        self.data = make_random_labels(rows, features, random_state=0)

    @unit("ns")
    def track_time_per_step(self, rows, features):
        """The difference of two budgets, which leaves out the set-up."""
        steps = 4 * 10**10 // rows
        short, long = (n / proposals_per_second(*self.data, n) for n in (steps // 10, steps))
        return 1e9 * (long - short) / (steps - steps // 10)

    def peakmem_fit(self, rows, features):
        with warnings.catch_warnings(action="ignore"):
            WangLandauDoS(max_steps=10**6, random_state=0).fit(*self.data)
