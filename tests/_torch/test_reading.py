"""Modules as people write them, their priors, and what is refused."""

import copy
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from dostk import TorchDoS, load, save

torch = pytest.importorskip("torch")
from torch import distributions, nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.utils import prune  # noqa: E402

from dostk._torch.modules import select  # noqa: E402
from dostk._torch.priors import ParameterMap, read_prior  # noqa: E402

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(5, 4)), np.array([0, 1, 1, 0, 1])


LOG_UNIFORM = distributions.TransformedDistribution(
    distributions.Uniform(-3.0, 3.0), distributions.ExpTransform()
)
TWO_MODES = distributions.MixtureSameFamily(
    distributions.Categorical(torch.ones(2)), distributions.Normal(torch.tensor([-1.0, 1.0]), 0.1)
)


class Wrapped(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in (layers or {"a": nn.Linear(4, 2)}).items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def residual():
    layers = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "norm": nn.BatchNorm1d(4)}
    layers |= {"drop": nn.Dropout(), "out": nn.Linear(4, 2)}
    module = Wrapped(lambda m, x: m.out(x + m.b(m.drop(m.norm(m.a(x))).tanh())), **layers)
    module.b.weight, module.a.bias.requires_grad = module.a.weight, False
    module.norm.running_mean += 0.3
    return module, X, "he"


def transformer():
    block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    layers = {"embed": nn.Embedding(3, 4), "block": block, "out": nn.Linear(4, 2)}
    module = Wrapped(lambda m, x: m.out(m.block(m.embed(x)).mean(1)), **layers)
    prior = {name: "torch" for name, _ in module.named_parameters()} | {"embed.weight": 1.0}
    return module, np.array([[0, 0], [1, 1], [2, 2], [0, 0], [1, 2]]), prior


def convolution():
    layers = nn.Conv1d(1, 2, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(6, 1), nn.Flatten(0)
    return nn.Sequential(*layers).double(), torch.tensor(X[:, None]), distributions.Laplace(0, 1)


def pruned():
    return prune.identity(nn.Linear(4, 2), "weight"), X, "he"


def logits_of(module, state, rows):
    """Load a state into the module itself, as a user would, and call it."""
    module.load_state_dict(state)
    rows, dtype = torch.as_tensor(rows), next(module.parameters()).dtype
    outputs = module.eval()(rows.to(dtype) if rows.is_floating_point() else rows).detach()
    return outputs if outputs.ndim == 2 else torch.stack([0 * outputs, outputs], 1)


@pytest.mark.parametrize("make", [residual, transformer, convolution, pruned])
@pytest.mark.parametrize("deep", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_energies_are_those_of_torch_and_the_module_is_left_alone(make, deep, monkeypatch):
    if deep:
        monkeypatch.setattr(
            "dostk._torch.guessing.Guessing.gave_up", property(lambda s: s.n_steps > 0)
        )
        monkeypatch.setattr("dostk._torch.networks.MOST_DRAWS", 1)
    (module, rows, prior), labels = make(), torch.tensor(Y)
    before, threads = copy.deepcopy(module.state_dict()), torch.get_num_threads()
    options = {"prior": prior, "tol": 2, "random_state": 0}
    errors = TorchDoS(module, **options).fit(rows, Y)
    losses = TorchDoS(module, loss="log_loss", max_beta=2, **options).fit(rows, Y)
    assert (errors._sampled.ladder is not None) == deep
    assert module.training
    assert torch.get_num_threads() == threads
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    for state in errors.sample_networks(1, 3):
        assert (logits_of(module, state, rows).argmax(1) != labels).sum() == 1
    low, high = losses.dos_.bin_edges[4:6]
    for state in losses.sample_networks((low + high) / 2, 3):
        assert low <= functional.cross_entropy(logits_of(module, state, rows), labels) <= high
    assert errors.score(rows, Y) == 1


def test_tied_parameters_count_once_and_frozen_ones_stay():
    module, rows, _ = residual()
    model = TorchDoS(module, random_state=0).fit(rows, Y)
    (state,) = model.sample_networks(2)
    assert model.dos_.n_weights == 16 + 4 + 10
    assert torch.equal(state["a.weight"], state["b.weight"])
    for name in ("a.bias", "norm.weight"):
        assert torch.equal(state[name], module.state_dict()[name])


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("he", stats.norm(0, np.sqrt(2 / 12))),
        ("torch", stats.uniform(-(12**-0.5), 2 * 12**-0.5)),
        (0.3, stats.norm(0, 0.3)),
        (distributions.Uniform(1, 4), stats.uniform(1, 3)),
        (distributions.Laplace(2, 0.01), stats.laplace(2, 0.01)),
        (distributions.StudentT(3), stats.t(3)),
        (LOG_UNIFORM, stats.loguniform(np.exp(-3), np.exp(3))),
        (distributions.Gamma(0.5, 2), stats.gamma(0.5, scale=0.5)),
    ],
)
@pytest.mark.parametrize("local", [False, True])
def test_a_state_maps_to_the_quantiles_of_the_prior(prior, law, local):
    module, like = nn.Conv2d(3, 1, 2), torch.zeros(1).double()
    parameters = ParameterMap(
        read_prior(module, prior, local, select(module, None), 99), module, like
    )
    for z in (-4.5, -1, 0.2, 3):
        for name, values in parameters(torch.full((13,), z).double()).items():
            shift = module.get_parameter(name).detach().double() - law.median() if local else 0
            expected = law.ppf(stats.norm.cdf(z))
            np.testing.assert_allclose(values - shift, expected, rtol=1e-3, atol=1e-5)


def test_labels_are_outputs_or_sorted():
    def entropy(labels, n_outputs=1):
        model = TorchDoS(nn.Linear(4, n_outputs), random_state=0).fit(X, labels)
        assert model.predict(X).tolist() == np.ravel(labels).tolist()
        return model.dos_.entropy

    for labels in (2 * Y - 1, np.array(["no", "yes"])[Y], Y[:, None].astype(float), Y == 1):
        np.testing.assert_array_equal(entropy(labels), entropy(Y))
    assert entropy(2 * Y, 3)[0] < entropy(Y, 2)[0]


def numpy_noise(m, x):
    return m.a(x) + float(RNG.normal())


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (Wrapped(lambda m, x: m.a(x).detach()), {}, "cannot be differentiated"),
        (Wrapped(lambda m, x: m.a(x).sign()), {}, "cannot be differentiated"),
        (Wrapped(lambda m, x: functional.dropout(m.a(x), 0.01)), {}, "random even in evaluation"),
        (Wrapped(numpy_noise), {}, "random even in evaluation"),
        (Wrapped(lambda m, x: m.a(x).T), {}, r"shape \(2, 5\)"),
        (Wrapped(lambda m, x: (m.a(x), x)), {}, "one tensor, got a tuple"),
        (Wrapped(lambda m, x: m.a(x).log()), {}, "not finite"),
        (Wrapped(lambda m, x: m.a(x.mul_(2))), {}, "changes its input"),
        (Wrapped(lambda m, x: x @ m.w, w=nn.Parameter(torch.ones(4, 2))), {}, r"cover .*\['w'\]"),
        (nn.Linear(4, 2), {"prior": {"weight": 1.0}}, r"does not cover .*\['bias'\]"),
        (nn.Linear(4, 2), {"prior": {"weights": 1.0}}, r"prior names \['weights'\]"),
        (nn.Linear(4, 2), {"prior": distributions.Poisson(1.0)}, "continuous"),
        (nn.Linear(4, 2), {"prior": TWO_MODES}, "gap between its modes"),
        (nn.Linear(4, 2), {"prior": "xavier"}, "prior must be"),
        (nn.Linear(4, 2), {"prior": 0}, "above 0"),
        (nn.Linear(4, 2), {"loss": "squared_error"}, r"shape \(5, 2\), but y has \(5,\)"),
        (nn.Linear(4, 2), {"loss": lambda out, y: out.sum(1)}, "scalar"),
        (nn.Linear(4, 2), {"loss": lambda out, y: out.sum() / 0}, "loss is not finite"),
        (nn.Linear(4, 2), {"loss": "hinge"}, "loss must be"),
        (nn.Linear(4, 2), {"max_memory": 1000}, "max_memory has room"),
        (nn.Linear(4, 2), {"device": "nowhere"}, "device='nowhere'"),
        (nn.Linear(4, 2).requires_grad_(False), {}, "no parameter to sample"),
        (nn.LazyLinear(2), {}, "lazy"),
    ],
)
def test_bad_input_is_named(module, options, message):
    with pytest.raises(ValueError, match=message):
        TorchDoS(module, **options).fit(X, Y)


def test_a_loss_that_fails_only_deep_down_is_named_too():
    def loss(outputs, y):
        return (outputs.square().mean() - 1e-6).sqrt()

    with pytest.raises(ValueError, match="loss is not finite"):
        TorchDoS(nn.Linear(4, 2), loss=loss, max_beta=1e5, random_state=0).fit(X, Y)


def test_the_exceptions_of_users_reach_them():
    class OwnError(RuntimeError):
        pass

    def fail(*_):
        raise OwnError

    for model in (TorchDoS(Wrapped(fail)), TorchDoS(nn.Linear(4, 2), loss=fail)):
        with pytest.raises(OwnError):
            model.fit(X, Y)


def test_a_file_holds_no_code_and_opens_without_torch(tmp_path):
    module, rows, _ = residual()
    options = {"loss": functional.cross_entropy, "prior": distributions.Laplace(0, 0.3)}
    model = TorchDoS(module, random_state=0, **options).fit(rows, Y)
    save(model, path := tmp_path / "fit.npz")
    loaded, energy = load(path), model.dos_.energies[5]
    with pytest.raises(ValueError, match="module="):
        loaded.predict(rows)
    with pytest.raises(ValueError, match="loss="):
        loaded.sample_networks(energy, module=module)
    other = residual()[0]
    other.norm.eps = 0.5
    with pytest.raises(ValueError, match="not the module"):
        loaded.sample_networks(energy, module=other, loss=options["loss"])
    np.testing.assert_array_equal(loaded.predict(rows, module), model.predict(rows))
    drawn = loaded.sample_networks(energy, module=module, loss=options["loss"])
    torch.testing.assert_close(drawn, model.sample_networks(energy))
    code = "import sys, dostk; "
    code += "print(dostk.load('fit.npz').log_probability_below(0.7).value); "
    code += "assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, cwd=tmp_path, check=True
    )
    assert float(done.stdout) == model.log_probability_below(0.7).value


def test_it_follows_scikit_learn():
    rows = RNG.normal(size=(12, 2))
    model = TorchDoS(nn.Linear(2, 1), random_state=0)
    with warnings.catch_warnings(action="error"), torch.inference_mode():
        assert cross_val_score(model, rows, rows[:, 0] > 0, cv=2).mean() > 0.7
    fitted = clone(model).set_params(loss="squared_error", max_beta=50).fit(rows, rows[:, 0])
    assert pickle.loads(pickle.dumps(fitted)).score(rows, rows[:, 0]) > 0.95
