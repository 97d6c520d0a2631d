"""Each experiment, at its small size, shows its paper's claim or a known value."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from dostk.cli import main
from dostk.datasets import _images
from dostk.experiments._catalogue import EXPERIMENTS
from dostk.experiments._study import Study

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


def moments(table, *keys):
    """Return the mean and the standard deviation of E on each curve."""
    terms = {power: table.probability * table.energy**power for power in (1, 2)}
    sums = table.assign(first=terms[1], second=terms[2]).groupby(list(keys), sort=False).sum()
    return sums["first"], np.sqrt(sums["second"] - sums["first"] ** 2)


def rises(values):
    return bool(np.all(np.diff(values) > 0))


def validation(table):
    assert table.mean_distance.max() < 0.07
    scores = table[table.schedule == "adaptive"].groupby("network").rms_z_score
    assert scores.apply(lambda z: np.sqrt(np.nanmean(z**2))).between(0.6, 1.4).all()


def spin_glass(table):
    """Above the transition, the larger glass is nearer to a Gaussian's ratio of 3."""
    ratios = table.pivot(index="temperature", columns="side", values="binder_ratio")
    assert rises(ratios[4])
    assert 1 < ratios[4].iloc[-1] < ratios[6].iloc[-1] < 3
    critical = table[np.isclose(table.temperature, 1.1)]
    assert (abs(critical.binder_ratio - 1.49) < 4 * critical.se + 0.05).all()


def scaling(table):
    """The steps grow faster than the rows under both schedules, and fastest under the classic."""
    runs = table[(table.varied == "P") & (table.schedule != "published")].groupby("schedule")
    powers = {name: np.polyfit(np.log(t.n_samples), np.log(t.n_steps), 1)[0] for name, t in runs}
    assert 1 < powers["adaptive"] < powers["classic"]


def gaussian_fit(table):
    np.testing.assert_allclose(table.fit_std, table.published_std, rtol=0.05)
    np.testing.assert_allclose(table.fit_mean, table.n_samples / 2, rtol=1e-3)


def imbalance(table):
    """The commonest networks put every image in the larger class."""
    skewed = table[table.n_class_0 != table.n_class_1]
    assert (abs(skewed.peak_energy - np.minimum(skewed.n_class_0, skewed.n_class_1)) <= 1).all()


def two_gaussians(table):
    published = table.dropna(subset="published_std")
    np.testing.assert_allclose(published["std"], published.published_std, rtol=0.05)
    assert rises(-moments(table[table.varied == "alignment"], "value")[1])


def clones(table):
    spreads = moments(table, "n_class_0", "data")[1].unstack()
    np.testing.assert_allclose(spreads["full clone"], spreads["real"], rtol=0.1)


def architectures(table):
    """Wider hidden layers narrow the curve, whose mean is that of guessing."""
    means, spreads = moments(table, "network")
    binary = ["100-3-1", "100-15-1", "100-151-1"]
    np.testing.assert_allclose(means[binary], 70, atol=0.5)
    assert rises(-spreads[binary])
    assert means["100-20-10"] == pytest.approx(45, abs=0.5)


def capacity(table):
    """Sizes this small leave the infinite network's theory by a few hundredths."""
    assert (abs(table.entropy_per_weight - table.replica_theory) < 4 * table.se + 0.02).all()
    assert all(rises(-t.entropy_per_weight) for _, t in table.groupby(["labels", "n_features"]))


def local_entropy(table):
    """The centre is the one network at distance 0, and each of 25 weights gives a neighbour."""
    centres = table[(table.distance == 0) & (table.probability > 0)]
    assert list(centres.energy) == [0, 0]
    assert (abs(centres.entropy) < 4.5 * centres.entropy_se).all()
    near = table[table.distance == 1].groupby("centre").entropy
    np.testing.assert_allclose(near.apply(lambda s: np.exp(s).sum()), 25, rtol=0.15)


def volume_hypothesis(table):
    assert table.gap.mean() > 0.05
    assert rises(-table.log_share_of_solutions)
    assert (table.entropy_se < -0.2 * table.log_share_of_solutions).all()


def grokking(table):
    """It fits its rows long before any others."""
    assert table.train_accuracy.min() > 0.95
    assert table.test_accuracy.iloc[1] < 0.3 < 0.8 < table.test_accuracy.iloc[2]
    assert table.converged.all()
    assert (table.value > 3 * table.se).all()


def guess_and_check(table):
    """Two training sets to a size cannot tell neighbouring sizes apart, so it compares the ends."""
    by_size = table[table.varied == "n_images"].iloc[[0, -1]]
    assert rises(by_size.random_accuracy)
    assert rises(-by_size.log_probability_of_fit)


def real_weights(table):
    """Networks with a lower training loss make fewer test errors, below the loss of guessing."""
    cells = table.assign(errors=table.test_errors * table.probability).groupby("energy").sum()
    assert rises((cells.errors / cells.probability)[cells.index < np.log(2)])


def plasticity(table):
    first = table[table.layer == 1]
    is_control = first["first"] == first["second"]
    assert first[~is_control].l2.min() > first[is_control].l2.max()


def pairwise(table):
    """Units that learned the digits repeat their patterns more than shuffled ones do."""
    first = table[table.layer == 1]
    assert (first.unique_share < first.unique_share_shuffled / 2).all()
    assert (table[table.n_units == 4].kl_pairwise.between(0, 0.01)).all()


def interactions(table):
    low = table[table.layer <= 2]
    assert (low.interaction_2 > 2 * low.interaction_2_shuffled).all()


def hfm_divergence(table):
    """It falls with depth, as in the thesis."""
    assert rises(-table.groupby("layer").kl_hfm_sorted.mean())
    assert (table.kl_hfm <= table.kl_hfm_sorted + 1e-9).all()


def criticality(table):
    """The distance falls with depth, as in the thesis, and g stays below ln 2."""
    assert rises(-table.groupby("layer").critical_distance_sorted_in_sample.mean())
    assert (table.g <= table.g_in_sample).all()
    assert table.g_in_sample.max() < np.log(2)


def hfm_magnetization(table):
    """The model's means against their closed form: given the last unit on, those below are fair."""
    for _, layer in table.groupby(["stack", "layer", "gauge"]):
        n, g = len(layer), layer.g.iloc[0]
        last = np.exp(-g * np.arange(n)) * np.r_[2, 2.0 ** np.arange(1, n)]
        last /= last.sum()
        means = np.r_[0.5, last[1:] + (1 - last.cumsum()[1:]) / 2]
        np.testing.assert_allclose(layer.hfm, means, atol=1e-9)


def units(table):
    assert table.entropy.between(0, np.log(2)).all()
    for _, layer in table.groupby("layer"):
        means = layer.magnetization.to_numpy()
        entropies = -means * np.log(means) - (1 - means) * np.log1p(-means)
        np.testing.assert_allclose(layer.entropy, np.sort(entropies)[::-1], atol=1e-9)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment(name, tmp_path_factory, monkeypatch):
    """On scikit-learn's digits, blown up, in place of the image sets."""
    digits = load_digits()
    images = np.pad(np.kron(digits.images, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2))) * 15

    def only_mnist(self, names):
        return {"mnist": (images.reshape(-1, 784), digits.target)}

    monkeypatch.setattr(Study, "images", only_mnist)
    monkeypatch.setattr(Study, "seeds", lambda self, count: range(10 if count == 30 else 2))
    monkeypatch.setattr("dostk.experiments._thesis.QUICK_WIDTHS", (12, 8, 6, 4))
    monkeypatch.setattr(_images, "download", None)
    if name in ("volume-hypothesis", "guess-and-check", "grokking"):
        pytest.importorskip("torch")
    shared = tmp_path_factory.getbasetemp() / "experiments"
    assert main(["reproduce", name, "--quick", "--n-jobs", "1", "--out", str(shared)]) == 0
    assert Image.open(shared / f"{name}.png").width > 500
    globals()[name.replace("-", "_")](pd.read_csv(shared / f"{name}.csv"))
