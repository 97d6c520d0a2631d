import numpy as np
import pytest

from dostk._density.jackknife import jackknife, leave_one_out


@pytest.mark.parametrize("sigma", [0.1, 0.7, 1.2])
def test_z_stays_standard_when_a_few_lanes_carry_the_estimate(sigma):
    lanes = np.random.default_rng(0).lognormal(-(sigma**2) / 2, sigma, (20_000, 32, 3)).mean(axis=2)
    log_means = np.log(leave_one_out(lanes) / np.r_[32, np.full(32, 31)])
    plain = log_means[:, 0] / (np.sqrt(31) * log_means[:, 1:].std(axis=1))
    ours = np.divide(*jackknife(log_means))
    assert abs(ours.mean()) < abs(plain.mean()) / 2 + 0.02
    assert abs(np.sqrt(np.mean(ours**2)) - 1) < abs(np.sqrt(np.mean(plain**2)) - 1) / 2
