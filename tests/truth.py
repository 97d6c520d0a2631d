"""Independent truth for the tests, in plain NumPy."""

from itertools import pairwise

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp

KINDS = ("real", "signs", "tenths", "integers", "centred")


def make_rows(kind, n_rows, n_features, rng):
    shape = n_rows, n_features
    if kind == "real":
        return rng.normal(size=shape)
    if kind == "integers":
        return rng.integers(-3, 4, shape).astype(float)
    if kind == "centred":
        return rng.integers(0, 9, shape) - 3.7123456
    return rng.choice([-1.0, 1.0], shape) * (0.1 if kind == "tenths" else 1)


def make_labels(n_rows, n_classes, rng):
    return np.r_[np.arange(n_classes), rng.integers(n_classes, size=n_rows - n_classes)]


def states(n):
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(float)


def numbers_of(bits):
    return (np.asarray(bits) > 0) @ (1 << np.arange(np.shape(bits)[1]))


def flatten(coefs):
    return np.concatenate([layer.T.ravel() for layer in coefs])


def classify(X, weights, hidden, n_classes):
    """Return each flat network's classes. Sums within 1e-9 of each other count as tied."""
    values, start = X.T[None], 0
    for below, above in pairwise([X.shape[1], *hidden, 1 if n_classes == 2 else n_classes]):
        sums = weights[:, start : start + below * above].reshape(-1, above, below) @ values
        values, start = np.where(sums > 1e-9, 1.0, -1.0), start + below * above
    return sums[:, 0] > 1e-9 if n_classes == 2 else sums.round(9).argmax(axis=1)


def all_networks(n_features, hidden, n_classes):
    sizes = [n_features, *hidden, 1 if n_classes == 2 else n_classes]
    return 2 * states(sum(a * b for a, b in pairwise(sizes))) - 1


def all_errors(X, y, hidden=(), n_classes=None):
    n_classes = n_classes or y.max() + 1
    networks = all_networks(X.shape[1], hidden, n_classes)
    return (classify(X, networks, hidden, n_classes) != y).sum(axis=1)


def brute_counts(X, y, hidden=()):
    return np.bincount(all_errors(X, y, hidden), minlength=len(y) + 1)


def z_scores(dos, counts):
    """Check that the same levels were found, and return their z-scores."""
    wanted = ~np.isnan(dos.entropy)
    np.testing.assert_array_equal(np.isfinite(dos.entropy)[wanted], counts[wanted] > 0)
    found = np.isfinite(dos.entropy)
    gaps = dos.entropy[found] - np.log(np.asarray(counts[found], float))
    return gaps / np.maximum(dos.entropy_se[found], 1e-9)


def assert_calibrated(scores):
    """Check the z-scores of independent runs, each from its lowest level to its highest.

    With 32 walkers, z follows Student's t with 31 degrees: |z| > 6 has a chance of 1e-6. The ends
    are few among all levels and the likeliest to be off. So each end is tested by itself too: its
    mean to 3.3 errors, and its mean square by Fisher's F at the level 1e-4.
    """
    for end in (0, -1):
        ends = [run[end] for run in scores if len(run)]
        assert abs(np.mean(ends)) < 3.3 / np.sqrt(len(ends))
        assert np.mean(np.square(ends)) < stats.f.isf(1e-4, len(ends), 31 * len(ends))
    scores = np.concatenate(scores)
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.3
    assert np.abs(scores).max() < 6


def assert_frequencies(numbers, probabilities):
    """A chi-squared test at the level 1e-4, with the rare states pooled."""
    seen = np.bincount(numbers, minlength=len(probabilities))
    expected = probabilities / probabilities.sum() * len(numbers)
    assert not seen[expected == 0].any()
    common = expected >= 5
    seen = np.append(seen[common], seen[~common].sum())
    expected = np.append(expected[common], expected[~common].sum())
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4


def rbm_joint(weights, visible_biases, hidden_biases):
    """Return ln p(v, h) + ln Z for all states."""
    v, h = states(len(visible_biases)), states(len(hidden_biases))
    return v @ weights @ h.T + (v @ visible_biases)[:, None] + h @ hidden_biases


def conditional(inputs, weights, biases):
    """Return p(every output state | each input row)."""
    on, out = expit(inputs @ weights + biases)[:, None], states(len(biases))
    return np.prod(np.where(out > 0, on, 1 - on), axis=2)


def ising_log_probabilities(couplings, fields):
    spins = 2 * states(len(fields)) - 1
    energies = np.sum(spins @ np.triu(couplings, 1) * spins, axis=1) + spins @ fields
    return energies - logsumexp(energies), logsumexp(energies)


def random_ising(n, rng, strength=0.7):
    couplings = np.triu(rng.normal(0, strength / np.sqrt(n), (n, n)), 1)
    return couplings + couplings.T, rng.normal(0, 0.2, n)


def hfm_energies(bits):
    return np.array([max(np.flatnonzero(row), default=0) for row in bits])
