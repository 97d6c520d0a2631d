"""LocalLearningCoefficient against closed forms and exact Monte Carlo, and its promises."""

import pickle
import warnings
from functools import partial

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from dostk import LocalLearningCoefficient, load, save
from dostk._density import tethered
from dostk.dos import learning_coefficient_curve
from dostk.exceptions import ApproximationWarning, NotConvergedWarning
from dostk.plotting import CoefficientCurveDisplay, TracesDisplay

torch = pytest.importorskip("torch")
import torch_truths as known  # noqa: E402
from torch import nn  # noqa: E402

slow = partial(pytest.param, marks=pytest.mark.slow)
pytestmark = pytest.mark.filterwarnings("ignore::dostk.exceptions.ApproximationWarning")


def fit(problem=known.tethered_regression, seed=0, **more):
    module, X, y, options, _ = problem(0)
    return LocalLearningCoefficient(module, random_state=seed, **options | more).fit(X, y)


@pytest.mark.parametrize(
    "problem",
    [
        partial(known.tethered_regression, offset=3.0),
        known.products,
        slow(known.tethered_regression),
        slow(partial(known.products, start=1.0)),
        slow(known.relu_network),
    ],
)
def test_errors_are_calibrated(problem):
    z = np.array([known.coefficient_score(problem, seed) for seed in range(12)])
    assert 0.2 < np.sqrt(np.mean(z**2)) < 1.5
    assert abs(z.mean()) < 3.3 / np.sqrt(len(z))


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        partial(known.tethered_regression, n_weights=10**5, n_rows=30, offset=3.0),
        partial(known.products, n_pairs=50_000),
    ],
)
def test_a_hundred_thousand_weights(problem):
    assert abs(known.coefficient_score(problem, 0)) < 3.5


def test_the_attributes_are_those_of_a_gaussian():
    module = nn.Linear(40, 1, bias=False)
    y = module.weight.detach()[0] + 1
    model = LocalLearningCoefficient(
        module, loss="squared_error", beta=80, localization=4, random_state=0
    )
    model.fit(np.eye(40), y)  # each weight has the precision 8, and moves halfway to its target
    assert (model.beta_, model.center_loss_) == pytest.approx((80, 1))
    assert model.mean_loss_ == pytest.approx(1 / 4 + 1 / 8, rel=0.05)
    assert model.distance_ == pytest.approx(np.sqrt(40 * (1 / 4 + 1 / 8)), rel=0.03)
    assert model.traces_[:, model.first_counted_ :].mean() == pytest.approx(model.value_)
    assert model.se_ <= 0.05 - 0.03 * model.value_
    assert fit().beta_ == pytest.approx(100 / np.log(100))


@pytest.mark.parametrize(("step", "start", "drift"), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_the_error_covers_each_kind_of_bias(step, start, drift):
    rng, n = np.random.default_rng(0), 8
    bias = step / (1 + 3 * tethered.takes_half_steps(n)) + start * tethered.starts_from_tether(n)
    bias = bias + drift * np.exp(-np.linspace(0, 3, 200))[:, None]
    results = [tethered.estimate(bias + rng.normal(0, 3, (200, n)), 10) for _ in range(200)]
    z = np.array([each.value / each.se for each in results])
    assert 0.5 < np.sqrt(np.mean(z**2)) < 1.5


def test_chains_in_different_wells_claim_no_error():
    """The module sits in a well that lies 20 nats above another, behind a high ridge."""
    module = nn.Linear(1, 1, bias=False)
    nn.init.ones_(module.weight)
    options = {"beta": 100, "localization": 0.2, "max_steps": 20_000, "random_state": 0}
    model = LocalLearningCoefficient(
        module, loss=lambda w, _: ((w * w - 1) ** 2 + w / 10).mean(), **options
    )
    with pytest.warns(NotConvergedWarning, match="have not met"):
        model.fit([[1.0]], [0.0])
    assert (model.se_, model.converged_) == (np.inf, False)
    assert "no error bar" in TracesDisplay.from_estimator(model).ax_.get_title()


def test_leaving_the_basin_is_said():
    module, X, y, *_ = known.small_network()
    with pytest.warns(ApproximationWarning, match="left the basin"):
        LocalLearningCoefficient(module, beta=1, localization=1, rtol=0.2, random_state=0).fit(X, y)
    with warnings.catch_warnings(action="error"):
        LocalLearningCoefficient(module, localization=1000, rtol=0.2, random_state=0).fit(X, y)


@pytest.mark.parametrize("budget", [{"max_steps": 1}, {"max_steps": 3000}, {"max_time": 1e-3}])
def test_any_budget_ends_in_a_result_that_warns(budget):
    with pytest.warns(NotConvergedWarning, match=next(iter(budget))):
        model = fit(**budget)
    assert model.se_ == np.inf
    assert np.isfinite([model.value_, model.distance_]).all()
    assert model.n_steps_ <= max(budget.get("max_steps", 3000), 32)


@pytest.mark.parametrize("batch_size", ["auto", 60])
def test_threads_and_checkpoints_change_no_bit(tmp_path, batch_size):
    run = partial(fit, batch_size=batch_size, rtol=0.1)
    whole = run()
    with pytest.warns(NotConvergedWarning):
        run(max_steps=500, checkpoint_dir=tmp_path)
    resumed = run(checkpoint_dir=tmp_path, n_jobs=2)
    assert 0 < resumed.resumed_from_step_ <= 500
    np.testing.assert_array_equal(resumed.traces_, whole.traces_)
    assert run(checkpoint_dir=tmp_path, localization=50).resumed_from_step_ == 0


@pytest.mark.slow
def test_a_cluster_changes_no_bit():
    distributed = pytest.importorskip("distributed")
    local = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    run = partial(fit, batch_size=60, rtol=0.1)
    with distributed.Client(n_workers=2, **local), joblib.parallel_config(backend="dask"):
        remote = run(n_jobs=2)
    np.testing.assert_array_equal(remote.traces_, run().traces_)


def test_it_saves_clones_and_pickles(tmp_path):
    model = fit(parameters={"weight": torch.arange(300)[None] % 2 == 0})
    save(model, tmp_path / "fit")
    for other in (load(tmp_path / "fit"), pickle.loads(pickle.dumps(model))):
        assert (other.value_, other.se_) == (model.value_, model.se_)
        assert len(TracesDisplay.from_estimator(other).lines_) == 8
    assert load(tmp_path / "fit").module is None
    assert not hasattr(clone(model), "value_")


def test_the_curve_is_that_of_single_fits(tmp_path):
    module, X, y = nn.Linear(3, 1), np.random.default_rng(0).normal(size=(30, 3)), np.ones(30)
    states = {
        step: {"weight": torch.zeros(1, 3), "bias": torch.tensor([step / 10])} for step in (10, 0)
    }
    torch.save({"model": states[0], "step": 0}, tmp_path / "0.pt")
    model = LocalLearningCoefficient(module, loss="squared_error", localization=10, random_state=0)
    groups = {"$weights": ["weight"], "bias": ["b*"]}
    before = module.bias.item()
    curve = learning_coefficient_curve(model, states | {0: tmp_path / "0.pt"}, X, y, groups=groups)
    assert (curve.steps.tolist(), curve.value.shape, module.bias.item()) == (
        [0, 10],
        (2, 2),
        before,
    )
    module.load_state_dict(states[0])
    assert model.set_params(parameters=["bias"]).fit(X, y).value_ == curve.value[1, 0] < 0
    display = CoefficientCurveDisplay(curve).plot()
    np.testing.assert_array_equal(display.lines_[1].get_ydata(), curve.value[1])
    assert display.ax_.get_legend().get_texts()[0].get_text() == r"\$weights"
    with pytest.raises(ValueError, match="step 5 does not fit"):
        learning_coefficient_curve(model, {5: {"bias": torch.zeros(1)}}, X, y)
    with pytest.raises(FileNotFoundError, match="absent"):
        learning_coefficient_curve(model, states | {99: tmp_path / "absent.pt"}, X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "errors"}, "loss must be one of"),
        ({"loss": "module"}, "labels|with a .loss"),
        ({"localization": 0}, "localization"),
        ({"beta": -1}, "beta"),
        ({"batch_size": 0}, "batch_size"),
        ({"parameters": ["wieght"]}, "'wieght', which names none of: weight"),
        ({"parameters": {"weight": np.ones(3, bool)}}, r"shape \(1, 300\)"),
        ({"max_memory": 10_000}, "max_memory has room"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_coefficient():
    assert abs(known.coefficient_score(known.products, 0, device="cuda")) < 3.5


def test_chains_that_are_not_batched_have_their_own_noise():
    traces = fit(batch_size=7, rtol=0.3).traces_
    assert np.abs(np.corrcoef(np.diff(traces[:, 64:], 2)) - np.eye(len(traces))).max() < 0.7


class Diagonal(nn.Module):
    def __init__(self, start, detach=False):
        super().__init__()
        self.a, self.b, self.detach = nn.Parameter(start), nn.Parameter(start.clone()), detach

    def forward(self, x):
        return x * self.a * (self.b.detach() if self.detach else self.b)


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 6))])
def test_a_saddle_among_many_learnt_modes_is_left(seed):
    def mode(start, target):
        a, b = np.meshgrid(*[np.linspace(-2.5, 2.5, 1001)] * 2)
        height = 5 * (((start + a) * (start + b) - target) ** 2 - (start**2 - target) ** 2)
        logs = -height - 50 * (a * a + b * b)
        return np.average(height, weights=np.exp(logs - logs.max()))

    module = Diagonal(torch.tensor([10.0] * 200 + [0.0] * 2))
    y = np.tile([100.0] * 200 + [10.0] * 2, (2, 1))
    options = {"loss": "squared_error", "beta": 5.0 * 202, "rtol": 0.1, "random_state": seed}
    model = LocalLearningCoefficient(module, **options).fit(np.ones((2, 202)), y)
    assert abs(model.value_ - 200 * mode(10, 100) - 2 * mode(0, 10)) < 3.5 * model.se_


def test_gradients_and_losses_that_would_mislead_are_refused():
    model = LocalLearningCoefficient(Diagonal(torch.ones(4), detach=True), loss="squared_error")
    with pytest.raises(ValueError, match="gradient is not that of the loss"):
        model.fit(np.ones((9, 4)), np.zeros((9, 4)))
    sure = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())
    nn.init.constant_(sure[0].weight, 50)
    with pytest.raises(ValueError, match="Pass the module without it"):
        LocalLearningCoefficient(sure).fit([[1.0], [-1.0], [1.0]], [1, 0, 0])


@pytest.mark.filterwarnings("ignore::dostk.exceptions.NotConvergedWarning")
def test_batches_change_no_loss_and_drop_no_row():
    x = np.where(np.arange(200) // 10 == 3, 0.5, 3.0)[:, None]
    module = nn.Linear(1, 1, bias=False)
    nn.init.ones_(module.weight)
    rows = torch.utils.data.TensorDataset(torch.tensor(x).float(), torch.ones(200))
    loader = torch.utils.data.DataLoader(rows, 64, drop_last=True)
    options = {"batch_size": 64, "max_steps": 8, "localization": 1e4}
    model = LocalLearningCoefficient(
        module, loss=lambda o, y: (y - o[:, 0]).relu().sum(), **options
    )
    assert (model.fit(loader).center_loss_, model.beta_) == pytest.approx((5, 200 / np.log(200)))
