"""Expectation propagation. ``python -m benchmarks.approximation`` prints its gaps to the truth."""

import resource
import sys
import time
import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from dostk import ExactDoS, ExpectationPropagationDoS, GlobalScaler, WangLandauDoS
from dostk.datasets import make_random_labels, make_teacher, select_classes
from dostk.theory import replica_entropy

from .common import fashion, seconds, unit


class Approximation:
    def setup(self):
        X, y = fashion()
        images, labels = select_classes(X, y, {0: 196, 1: 196})
        self.data = GlobalScaler().fit(X).transform(images), labels

    @unit("ratio")
    def track_sampler_over_approximation(self):
        """784 weights and 392 images, one core each."""
        with threadpool_limits(1):
            sampled = seconds(WangLandauDoS(tol=0.1, random_state=0).fit, *self.data)
            return sampled / seconds(ExpectationPropagationDoS().fit, *self.data)


def cases(seed):
    def rows(table, counts, prepare=scale):
        X, y = table(return_X_y=True)
        order = np.random.default_rng(seed).permutation(len(y))
        return select_classes(prepare(X)[order], y[order], counts)

    wide = make_teacher(40, 101, random_state=seed)
    return {
        "Teacher, N = 9, P = 6": make_teacher(6, 9, random_state=seed),
        "Teacher, N = 25, P = 15": make_teacher(15, 25, random_state=seed),
        "Teacher, N = 51, P = 30": make_teacher(30, 51, random_state=seed),
        "Teacher, N = 101, P = 80": make_teacher(80, 101, random_state=seed),
        "Random labels, N = 101, P = 60": make_random_labels(60, 101, random_state=seed),
        "±1 rows, N = 100, P = 50": make_teacher(50, 100, inputs="binary", random_state=seed),
        "Digits 3 and 8, N = 64, P = 60": rows(
            load_digits, {3: 30, 8: 30}, GlobalScaler().fit_transform
        ),
        "Breast cancer, standardised, N = 30, P = 20": rows(load_breast_cancer, {0: 10, 1: 10}),
        "Wine, standardised, N = 13, P = 20": rows(load_wine, {0: 10, 1: 10}),
        "Breast cancer, raw columns": rows(
            load_breast_cancer, {0: 10, 1: 10}, lambda X: X - X.mean(0)
        ),
        "N = 101, three features 30 times larger": (wide[0] * np.r_[[30] * 3, [1] * 98], wide[1]),
        "N = 101, rows of 3 ± 1": (wide[0] + 3, wide[1]),
    }


def gap(X, y):
    """Return the largest gap over the levels that both have, and whether there was a warning."""
    truth = (
        ExactDoS(n_jobs=2)
        if X.shape[1] <= 30
        else WangLandauDoS(tol=0.1, max_time=10, random_state=0)
    )
    with warnings.catch_warnings(action="ignore"):
        true = truth.fit(X, y).dos_
    with warnings.catch_warnings(record=True, action="always") as caught:
        ours = ExpectationPropagationDoS().fit(X, y).dos_
    both = np.isfinite(ours.entropy) & (true.entropy_se < 0.2) & np.isfinite(true.entropy)
    return np.abs(ours.entropy[both] - true.entropy[both]).max(initial=0), bool(caught)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        tables = [{name: gap(*data) for name, data in cases(seed).items()} for seed in range(5)]
        for name in tables[0]:
            gaps, warned = np.transpose([table[name] for table in tables])
            print(
                f"| {name} | {np.median(gaps):.2f} | {gaps.max():.2f} | {warned.sum():.0f} of 5 |"
            )
    for n in map(int, sys.argv[1:]):
        data, start = make_teacher(n // 2, n, random_state=0), time.perf_counter()
        model = ExpectationPropagationDoS().fit(*data)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"N = {n}, P = {n // 2}: {time.perf_counter() - start:.0f} s, {peak:.1f} GiB, "
            f"converged: {model.converged_}, S(0)/N = {model.dos_.entropy[0] / n:.4f}, by replicas "
            f"{replica_entropy(n // 2 / n, 'teacher'):.4f}"
        )
