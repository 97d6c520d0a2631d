"""TorchDoS against closed forms and the other samplers, and what it says when hurried."""

import time
import warnings

import joblib
import numpy as np
import pytest
from scipy import integrate, stats
from truth import assert_calibrated

from dostk import TorchDoS, WangLandauDoS
from dostk.dos import generalization_curve
from dostk.exceptions import ApproximationWarning, EmptyRangeWarning, NotConvergedWarning
from dostk.plotting import DensityOfStatesDisplay, LearningCoefficientDisplay, VolumeDisplay

torch = pytest.importorskip("torch")
import torch_truths as known  # noqa: E402
from torch import nn  # noqa: E402

SQUARES = {"loss": "squared_error", "prior": 1.0}
slow = pytest.mark.slow


@pytest.fixture
def annealed(monkeypatch):
    """Plain draws would serve a small problem. This stops them after the first few."""
    gave_up = property(lambda job: job.n_steps >= job.first)
    monkeypatch.setattr("dostk._torch.guessing.Guessing.gave_up", gave_up)


def orthogonal(n_rows, **options):
    model = TorchDoS(nn.Linear(n_rows, 1, bias=False), **options)
    return model.fit(np.eye(n_rows), np.arange(n_rows) % 2)


def binomial_scores(dos):
    n, found = len(dos.entropy) - 1, np.isfinite(dos.entropy)
    return ((dos.entropy - stats.binom.logpmf(np.arange(n + 1), n, 0.5)) / dos.entropy_se)[found]


def ball(n_weights, **options):
    """The loss is a chi-squared variable over its degrees of freedom."""
    model = TorchDoS(nn.Linear(n_weights, 1, bias=False), **SQUARES | options)
    return model.fit(np.eye(n_weights), np.zeros(n_weights))


@pytest.fixture(scope="module")
def deep_ball():
    return ball(12, max_beta=1e4, tol=2, random_state=0)


def test_plain_draws_serve_a_shallow_problem():
    models = [orthogonal(9, tol=0.2, random_state=seed) for seed in range(12)]
    assert_calibrated([binomial_scores(model.dos_)[:5] for model in models])
    # A loop of guesses needs 25 solutions for that error.
    assert np.mean([model.n_steps_ for model in models]) < 1.4 * 25 * 2**9
    below = models[0].log_probability_below(3.5)
    assert abs(below.value - stats.binom.logcdf(3, 9, 0.5)) < 4 * below.se < 0.1


@pytest.mark.parametrize(
    "ends", [(0, 0), pytest.param(None, marks=slow), pytest.param((23, 25), marks=slow)]
)
def test_deep_errors_are_binomial(ends):
    model = orthogonal(25, energy_range=ends, tol=1, random_state=0)
    assert model._sampled.ladder.path == ("hinge" if ends == (0, 0) else "errors")
    assert np.isfinite(model.dos_.entropy[slice(ends[0], ends[1] + 1) if ends else slice(13)]).all()
    assert np.abs(binomial_scores(model.dos_)).max() < 4.5
    assert not np.isneginf(model.dos_.entropy).any()


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=slow) for k in (1, 2))])
def test_a_rough_evidence_has_an_honest_error(seed):
    module, X, y, truth = known.regression(150, 200, seed)
    model = TorchDoS(module, max_beta=1e4, rtol=0.05, random_state=seed, **SQUARES).fit(X, y)
    betas = np.geomspace(10, 1e4, 7)
    state, exact = model.dos_.thermodynamics(betas), np.array([truth(beta) for beta in betas])
    assert model._sampled.ladder.rough
    assert exact[-1] < -200
    assert np.all(np.abs(state.log_partition - exact) < 3.5 * state.log_partition_se)
    assert np.all(state.log_partition_se < 0.5 - 0.05 * state.log_partition)


@pytest.mark.parametrize("ends", [(0, 0), pytest.param(None, marks=slow)])
def test_rough_errors_are_binomial(ends):
    model = orthogonal(60, energy_range=ends, tol=1, rtol=0.05, random_state=0)
    assert np.isfinite(model.dos_.entropy[0])
    assert np.abs(binomial_scores(model.dos_)).max() < 4
    assert not np.isneginf(model.dos_.entropy).any()


@slow
def test_annealed_errors_are_calibrated(annealed):
    models = [orthogonal(14, tol=1, random_state=seed) for seed in range(8)]
    assert_calibrated([binomial_scores(model.dos_)[:8] for model in models])


@slow
@pytest.mark.parametrize("ends", [None, (0, 0)])
def test_a_relu_network_agrees_with_the_flat_histogram(ends, annealed):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 6)), np.arange(10) % 3
    module = nn.Sequential(nn.Linear(6, 12, bias=False), nn.ReLU(), nn.Linear(12, 3, bias=False))
    ours = TorchDoS(module, prior=1.0, energy_range=ends, tol=0.3, random_state=0).fit(X, y).dos_
    flat = WangLandauDoS((12,), activation="relu", weight_values="gaussian", random_state=0)
    flat = flat.fit(X, y).dos_
    z = (ours.entropy - flat.entropy) / np.hypot(ours.entropy_se, flat.entropy_se)
    assert np.isfinite(z[0])
    assert np.nanmax(np.abs(z)) < 4.5


@slow
def test_without_a_solution_it_goes_to_the_lowest_level():
    X, y = np.r_[np.eye(22), np.eye(22)[:2]], np.r_[np.ones(22), 0, 0]
    dos = TorchDoS(nn.Linear(22, 1, bias=False), tol=1, random_state=0).fit(X, y).dos_
    assert dos.min_energy == 2
    assert abs(dos.entropy[2] + 20 * np.log(2)) < 4.5 * dos.entropy_se[2]


def test_volumes_are_chi_squared_between_the_edges_too(deep_ball):
    losses, dos = np.geomspace(6e-4, 1.5, 30), deep_ball.dos_
    below = deep_ball.log_probability_below(losses)
    assert np.abs((below.value - stats.chi2.logcdf(12 * losses, 12)) / below.se).max() < 4.5
    assert below.se.max() < 0.5
    edge = deep_ball.log_probability_below(dos.bin_edges[0])
    assert abs(edge.value - stats.chi2.logcdf(12 * dos.bin_edges[0], 12)) < 3 * edge.se
    masses = np.log(np.diff(np.r_[0, stats.chi2.cdf(12 * dos.bin_edges[1:-1], 12), 1]))
    assert np.abs((dos.entropy - masses) / dos.entropy_se).max() < 4.5
    assert (dos.mean, dos.std) == pytest.approx((1, np.sqrt(2 / 12)), rel=0.05)
    assert tuple(deep_ball.log_probability_below(1e-9).values()) == (-np.inf, np.inf)


def test_thermodynamics_holds_up_to_max_beta_and_no_further(deep_ball):
    betas = np.array([3, 300, 1e4, 2e4])
    state = deep_ball.dos_.thermodynamics(betas)
    z = (state.log_partition + 6 * np.log1p(betas / 6)) / state.log_partition_se
    assert np.abs(z).max() < 4.5
    assert np.isinf(state.log_partition_se).tolist() == [False, False, False, True]
    result = deep_ball.learning_coefficient()
    assert abs(result.value - 6 / (1 + 6e-3) / (1 + 6e-4)) < 4.5 * result.se < 1


def test_draws_from_a_deep_bin_follow_the_prior(deep_ball):
    low, high = deep_ball.dos_.bin_edges[2:4]
    states = deep_ball.sample_networks((low + high) / 2, 100, random_state=0)
    losses = np.unique([state["weight"].square().mean().item() for state in states])
    ends = stats.chi2.cdf(12 * np.array([low, high]), 12)
    assert len(losses) > 60
    assert (
        stats.kstest(stats.chi2.cdf(12 * losses, 12), "uniform", (ends[0], np.ptp(ends))).pvalue
        > 1e-4
    )


def test_the_displays_show_the_volume_and_the_coefficient(deep_ball):
    losses, values = VolumeDisplay.from_estimator(deep_ball).lines_[0].get_data()
    assert np.abs(values - stats.chi2.logcdf(12 * losses, 12)).max() < 1
    display = LearningCoefficientDisplay.from_estimator(deep_ball, name="$ball")
    betas, values = display.lines_[0].get_data()
    np.testing.assert_allclose(values, 6 / (1 + 6 / betas) / (1 + 60 / betas), rtol=0.15)
    assert display.ax_.get_legend().get_texts()[0].get_text() == r"\$ball"
    assert len(DensityOfStatesDisplay.from_estimator(deep_ball).lines_) == 2


def test_a_coefficient_that_still_rises_says_so():
    model = ball(4, max_beta=10, random_state=0)
    with pytest.warns(ApproximationWarning, match="not levelled off"):
        result = model.learning_coefficient()
    assert abs(result.value - 2 / (1 + 2) / (1 + 0.2)) < 4.5 * result.se
    texts = LearningCoefficientDisplay.from_estimator(model).ax_.get_legend().get_texts()
    assert texts[0].get_text() == "not levelled off"
    with pytest.warns(EmptyRangeWarning, match="larger max_beta"):
        ball(4, max_beta=10, energy_range=(-2, -1), random_state=0)


@slow
def test_evidence_is_calibrated():
    def scores(seed):
        module, X, y, truth = known.regression(20, 40, seed)
        dos = TorchDoS(module, max_beta=1e4, tol=3, random_state=seed, **SQUARES).fit(X, y).dos_
        state = dos.thermodynamics(betas := np.array([1e4, 100, 1]))
        return (state.log_partition - [*map(truth, betas)]) / state.log_partition_se

    assert_calibrated([scores(seed) for seed in range(12)])


@slow
@pytest.mark.parametrize(("widths", "rank"), [((5, 3, 5), 0), ((6, 4, 6), 3)])
def test_linear_networks_have_the_coefficient_of_aoyagi_and_watanabe(widths, rank):
    module, X, y = known.linear_network(widths, rank)
    model = TorchDoS(module, max_beta=1e6, random_state=0, **SQUARES).fit(X, y)
    truth = known.aoyagi_watanabe(widths, rank)
    assert model.learning_coefficient().value == pytest.approx(truth, rel=0.03)


@slow
def test_a_local_prior_sees_its_own_basin():
    """The loss a²|b|² vanishes on the line b = 0, with λ = 2, and on a = 0, with λ = 1/2."""
    module = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 4, bias=False))
    module.load_state_dict({"0.weight": torch.full((1, 1), 3.0), "1.weight": torch.zeros(4, 1)})
    options = {"loss": "squared_error", "max_beta": 1e6, "tol": 2, "random_state": 0}
    for local, prior, truth in [(True, 0.1, 2.0), (False, 1.0, 0.5)]:
        model = TorchDoS(module, local=local, prior=prior, **options).fit([[1.0]], np.zeros((1, 4)))
        result = model.learning_coefficient()
        assert abs(result.value - truth) < 4.5 * result.se + 0.01 < 0.4 * truth


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_of_the_loss_does_no_harm(seed):
    options = {"prior": torch.distributions.Cauchy(0.0, 1.0), "max_beta": 20, "random_state": seed}
    model = TorchDoS(nn.Linear(1, 1, bias=False), loss="squared_error", **options)
    state = model.fit([[1.0]], [0.9]).dos_.thermodynamics(20)
    truth = integrate.quad(lambda w: stats.cauchy.pdf(w) * np.exp(-20 * (w - 0.9) ** 2), -3, 5)[0]
    assert abs(state.log_partition - np.log(truth)) < 4.5 * state.log_partition_se < 0.5


def test_a_tail_beyond_the_table_is_refused():
    model = TorchDoS(nn.Linear(1, 1, bias=False), loss="squared_error", max_beta=1000)
    with pytest.raises(ValueError, match="tail of its prior"):
        model.set_params(prior=torch.distributions.Laplace(0.0, 0.01)).fit([[1.0]], [5.0])


def test_single_precision_gives_way_to_double_or_says_so():
    def log_partition(module, offset, beta):
        module.load_state_dict({"weight": torch.full((1, 1), offset)})
        model = TorchDoS(module, local=True, max_beta=beta, random_state=0, **SQUARES)
        y = offset + np.array([-1.0, 1.0]) * (beta > 1e6)
        return model.set_params(prior=beta**-0.5).fit(np.ones((2, 1)), y).dos_.thermodynamics(beta)

    class Single(nn.Linear):
        def forward(self, x):
            return super().forward(x.float())

    state = log_partition(nn.Linear(1, 1, bias=False), 1e6, 1e4)
    assert abs(state.log_partition + np.log(3) / 2) < 4.5 * state.log_partition_se
    with pytest.warns(NotConvergedWarning, match="Rounding the loss"):
        log_partition(Single(1, 1, bias=False), 0.0, 1e8)


def test_a_checkpoint_knows_a_loss_that_differs_only_near_its_minimum(tmp_path):
    def fit(floor):
        options = {"max_beta": 3, "checkpoint_dir": tmp_path, "random_state": 0}
        return ball(3, loss=lambda outputs, _: outputs.square().sum().clamp(min=floor), **options)

    assert [fit(floor).resumed_from_step_ > 0 for floor in (0.01, 0.2, 0.2)] == [False, False, True]
    below = fit(0.2).log_probability_below(np.float32(0.2))
    assert abs(below.value - stats.chi2.logcdf(0.2, 3)) < 4.5 * below.se


def test_outputs_that_tie_keep_a_run_off_the_hinge(annealed):
    module = nn.Sequential(nn.Linear(9, 2, bias=False), nn.ReLU(), nn.Linear(2, 1, bias=False))
    model = TorchDoS(module, energy_range=(0, 0), max_steps=20_000, random_state=0)
    with pytest.warns(NotConvergedWarning, match=r"Raise max_steps or tol\."):
        assert model.fit(np.eye(9), np.arange(9) < 6)._sampled.ladder.path == "errors"


def test_a_hurried_run_does_not_converge():
    module, X, y = known.linear_network((10, 10, 10), 5)
    model = TorchDoS(module, max_beta=1e6, tol=100, max_steps=30_000, random_state=0, **SQUARES)
    with pytest.warns(NotConvergedWarning, match="probably too low"):
        model.fit(X, y)
    with pytest.warns(NotConvergedWarning, match="too high"):
        assert model.learning_coefficient().se == np.inf
    assert model.dos_.probably_too_low[0]
    assert model.n_steps_ <= 30_000


@pytest.mark.parametrize("loss", ["errors", "log_loss"])
@pytest.mark.parametrize("budget", [{"max_steps": 10}, {"max_steps": 40_000}, {"max_time": 0.01}])
def test_any_budget_ends_in_a_result_that_warns(loss, budget):
    start = time.monotonic()
    with pytest.warns(NotConvergedWarning, match=next(iter(budget))):
        model = orthogonal(60, loss=loss, max_beta=1e4, random_state=0, **budget)
    assert time.monotonic() - start < 20
    assert model.log_probability_below(0.01).se == np.inf
    assert model.predict(np.eye(60)).shape == (60,)


@pytest.mark.parametrize("loss", [pytest.param("errors", marks=slow), "log_loss"])
def test_checkpoints_and_workers_change_no_bit(loss, tmp_path, monkeypatch):
    monkeypatch.setattr("dostk._torch.guessing.PATIENCE", 0)
    monkeypatch.setattr("dostk._torch.guessing.MOST_DRAWS", 2**12)
    monkeypatch.setattr("dostk._torch.paths.FREE_NUMBERS", {"cpu": 1})
    options = {"loss": loss, "max_beta": 300, "max_steps": 9000, "random_state": 0}
    with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
        whole = orthogonal(40, **options)
        orthogonal(40, checkpoint_dir=tmp_path, **options | {"max_steps": 6000})
        resumed = orthogonal(40, checkpoint_dir=tmp_path, n_jobs=2, **options)
        others = [resumed]
        if loss == "errors":
            with joblib.parallel_config(backend="loky"):
                others.append(orthogonal(40, n_jobs=2, **options))
    assert 4096 < resumed.resumed_from_step_ <= 6000
    for other in others:
        np.testing.assert_array_equal(other.dos_.entropy, whole.dos_.entropy)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_answers():
    dos = orthogonal(25, device="cuda", tol=1, random_state=0).dos_
    assert np.abs(binomial_scores(dos)).max() < 4.5
    model = ball(12, device="cuda", max_beta=1e4, tol=2, random_state=0)
    below = model.log_probability_below(1e-3)
    assert abs(below.value - stats.chi2.logcdf(12e-3, 12)) < 4.5 * below.se
    assert model.sample_networks(1e-3)[0]["weight"].square().mean() < 2e-3


@pytest.mark.parametrize("n_rows", [6, pytest.param(16, marks=pytest.mark.slow)])
def test_the_generalization_curve_of_orthogonal_rows(n_rows):
    """The test rows are the training rows twice, and as many others, of which half are wrong."""
    rows, module = np.eye(2 * n_rows), nn.Linear(2 * n_rows, 1, bias=False)
    labels = np.arange(2 * n_rows) % 2
    model = TorchDoS(module, prior=1.0, random_state=0).fit(rows[:n_rows], labels[:n_rows])
    test = np.r_[:n_rows, : 2 * n_rows]
    curve = generalization_curve(model, rows[test], labels[test])
    known = curve.n_networks > 0
    assert known[: n_rows // 2 + 2].all()
    truth = (2 * curve.energies + n_rows / 2) / (3 * n_rows)
    assert np.abs((curve.mean - truth) / curve.se)[known].max() < 4
    np.testing.assert_allclose(curve.std[known], 1 / (6 * np.sqrt(n_rows)), rtol=0.3)
