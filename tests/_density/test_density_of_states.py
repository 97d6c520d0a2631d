import dataclasses
import pickle

import numpy as np
import pytest
from scipy import stats
from truth import all_errors

from dostk import DensityOfStates, ExactDoS
from dostk.datasets import make_teacher

X, Y = make_teacher(12, 11, random_state=0)
DOS, ERRORS = ExactDoS().fit(X, Y).dos_, all_errors(X, Y)


def from_shares(shares, se=0.0):
    return DensityOfStates(np.log(shares / np.sum(shares) * 2**30), np.full(len(shares), se), 30)


def test_members_match_the_networks():
    assert (DOS.mean, DOS.std) == pytest.approx((ERRORS.mean(), ERRORS.std()))
    assert (DOS.min_energy, DOS.n_weights, DOS.counts.sum()) == (0, 11, 2**11)
    np.testing.assert_allclose(DOS.probability, DOS.counts / 2**11)
    assert DOS.to_records()[3]["counts"] == np.sum(ERRORS == 3)


@pytest.mark.parametrize("beta", [-2.0, 0.0, 0.7])
def test_thermodynamics(beta):
    weights = np.exp(-beta * ERRORS)
    shares, state = weights / weights.sum(), DOS.thermodynamics(beta)
    assert state.log_partition == pytest.approx(np.log(weights.sum()))
    assert state.energy == pytest.approx(shares @ ERRORS)
    assert state.heat_capacity == pytest.approx(beta**2 * shares @ (ERRORS - state.energy) ** 2)
    assert state.entropy == pytest.approx(stats.entropy(shares))


def test_the_cold_limit_is_the_ground_level():
    np.testing.assert_allclose(DOS.thermodynamics([50, 1e200]).entropy, DOS.entropy[0])


def test_gaussian_fit_and_peaks():
    levels = np.arange(61)
    fit = from_shares(stats.norm.pdf(levels, 27.5, 4)).gaussian_fit()
    assert (fit.mean, fit.std, fit.r2) == pytest.approx((27.5, 4, 1))
    humps = stats.norm.pdf(levels, 15, 5) + stats.norm.pdf(levels, 44, 5)
    assert from_shares(humps).gaussian_fit().r2 < 0.5
    assert from_shares(humps).peak_energies.tolist() == [15, 44]
    ripples = stats.norm.pdf(levels, 30, 15) * (1 + 0.02 * (-1) ** levels)
    assert from_shares(ripples, se=0.02).peak_energies.tolist() == [30]


def test_it_is_immutable_even_after_pickling():
    for dos in (DOS, pickle.loads(pickle.dumps(DOS))):
        with pytest.raises(dataclasses.FrozenInstanceError):
            dos.n_weights = 3
        with pytest.raises(ValueError, match="read-only"):
            dos.entropy[0] = 0


def test_a_partial_curve_refuses_what_needs_all_levels():
    dos = DensityOfStates([1.0, 2.0, np.nan], [0.1, 0.1, np.nan], 5)
    for use in (lambda: dos.mean, dos.gaussian_fit, lambda: dos.thermodynamics(1)):
        with pytest.raises(ValueError, match="energy_range left out 2"):
            use()
