"""Exact results for spin systems, in plain NumPy."""

import numpy as np
from scipy.special import logsumexp

NAMES = ("log_partition", "energy", "heat_capacity", "entropy")


def all_colourings(n_sites, n_states):
    return np.arange(n_states**n_sites)[:, None] // n_states ** np.arange(n_sites) % n_states


def ising_energies(couplings, fields):
    """Return the energy of every state; bit i of its number is spin i."""
    energies = np.zeros(1)
    for i, field in enumerate(fields):
        local = np.full(1, float(field))
        for j in range(i):
            local = np.r_[local - couplings[i, j], local + couplings[i, j]]
        energies = np.r_[energies + local, energies - local]
    return energies


def averages(energies, beta, entropy=0.0):
    log_partition = logsumexp(entropy - beta * energies)
    shares = np.exp(entropy - beta * energies - log_partition)
    mean = shares @ energies
    capacity = beta**2 * shares @ (energies - mean) ** 2
    return dict(
        zip(NAMES, (log_partition, mean, capacity, log_partition + beta * mean), strict=True)
    )


def thermal_scores(dos, energies, betas, entropy=0.0):
    scores = []
    for beta in betas:
        ours, truth = dos.thermodynamics(beta), averages(energies, beta, entropy)
        scores += [(ours[name] - truth[name]) / ours[f"{name}_se"] for name in NAMES]
    return np.array(scores)


def counts_on(dos, energies):
    """Return how many of the energies fall on each level or in each bin, and check that all do."""
    if dos.bin_edges is None:
        ordered = np.sort(energies)
        below, above = (np.searchsorted(ordered, dos.energies + side) for side in (-1e-9, 1e-9))
        counts = above - below
    else:
        counts = np.histogram(energies, dos.bin_edges)[0]
    assert counts.sum() == len(energies)
    return counts


def _log_lattice_polynomial(x, side):
    """Beale's (1996) form of Kaufman's solution: the log of the sum of g_k x^(2k)."""
    b = 2 * x * (1 - x**2)
    a = (1 + x**2) ** 2 - b * np.cos(np.pi * np.arange(side) / side)[:, None]
    root = np.sqrt(a**2 - b**2)
    even = ((a + root) / 2) ** side + ((a - root) / 2) ** side
    terms = []
    for sign in (1, -1):
        factors = np.log(even + sign * 2 * (b / 2) ** side + 1e-300)
        first = (1 - x) ** side + sign * (x * (1 + x)) ** side
        last = (1 + x) ** side + sign * (x * (1 - x)) ** side
        terms += [
            factors[1::2].sum(axis=0),
            np.log(first * last + 1e-300) + factors[2::2].sum(axis=0),
        ]
    top = np.real(terms).max()
    return np.log(np.exp(np.array(terms) - top).sum(axis=0) / 2 + 1e-300) + top


def lattice_entropy(side):
    """Return ln g_k for E = 4k - 2N on a periodic square lattice with an even side.

    The coefficients come from Fourier transforms on circles; each is read where it is largest.
    """
    n = side**2
    circle = np.exp(1j * np.pi * np.arange(n + 1) / (n + 1))
    best, entropy = np.full(n + 1, 1e-9), np.full(n + 1, -np.inf)
    for radius in np.linspace(0.04, 0.999, 80):
        logs = _log_lattice_polynomial(radius * circle, side)
        shares = np.fft.fft(np.exp(logs - logs[0].real)).real / (n + 1)
        better = np.flatnonzero(shares > best)
        best[better] = shares[better]
        entropy[better] = np.log(shares[better]) + logs[0].real - 2 * better * np.log(radius)
    return np.r_[entropy[: n // 2], entropy[n // 2 :: -1]]
