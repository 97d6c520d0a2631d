"""Whether an RBM gives two real classes their shares: python -m benchmarks.clusters [METHOD].

The shares come from an exact sum up to 16 hidden units, and otherwise from annealed draws that take
no part in the fit. A logistic regression says which class a sample belongs to. It needs the image
sets of the suite.
"""

import sys
import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from dostk import StackedRBM
from dostk._binary.modes import Mixture
from dostk.datasets import fetch_fashion_mnist, fetch_mnist
from dostk.rbm._chains import exact_draws
from dostk.rbm._drawing import annealed_draws

PAIRS = [(fetch_mnist, 0, 1), (fetch_mnist, 3, 7), (fetch_fashion_mnist, 0, 1)]
PAIRS += [(fetch_fashion_mnist, 5, 8)]
SIZES = [(16,), (64,), (256,), (256, 64)]


def measure(pair, sizes, method):
    """Return the gap in the second class's share, its error, and whether the fit warned."""
    X, y = pair[0](subset="test", download_if_missing=False, return_X_y=True)
    X, y = X[np.isin(y, pair[1:])] > 127, y[np.isin(y, pair[1:])] == pair[2]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        stack = StackedRBM(sizes, method=method, random_state=0).fit(X)
    rng, (*lower, top) = np.random.default_rng(1), stack._layers(generating=True)
    states, log_weights = exact_draws(top, 20_000, rng) if sizes[-1] <= 16 else X, np.zeros(20_000)
    if sizes[-1] > 16:
        inputs = stack.sample_hidden(X)[-2] if lower else X
        mixture = Mixture.fit(inputs, np.ones(len(inputs)), rng)
        states, log_weights = annealed_draws(top, mixture, 4096, 400, rng, 1)
    for layer in lower[::-1]:
        states = layer.reversed().draw_up(states, rng)
    second, weights = LogisticRegression().fit(X, y).predict(states), softmax(log_weights)
    share = weights @ second
    return abs(share - y.mean()), np.sqrt(weights**2 @ (second - share) ** 2), bool(caught)


if __name__ == "__main__":
    method = sys.argv[1] if sys.argv[1:] else "balanced"
    print("| Hidden units | Gap in the share, by pair | Fits that warn |")
    for sizes in SIZES:
        found = Parallel(n_jobs=-1)(delayed(measure)(pair, sizes, method) for pair in PAIRS)
        gaps = ", ".join(f"{gap:.2f} ± {se:.2f}{'*' * warned}" for gap, se, warned in found)
        print(
            f"| {sizes} | {gaps} | {sum(each[2] for each in found)} of {len(found)} |", flush=True
        )
