import numpy as np
import pytest
from nets import energies, flat_weights
from sklearn.exceptions import ConvergenceWarning

import dostk
from dostk import WangLandauDoS
from dostk.networks import (
    BinaryConnectClassifier,
    Conv2d,
    Dense,
    MaxPool2d,
    Network,
    load_into_torch,
    weights_from_torch,
)

torch = pytest.importorskip("torch")
nn, prune = torch.nn, pytest.importorskip("torch.nn.utils.prune")
X = np.random.default_rng(0).normal(size=(12, 72))


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.top, self.middle, self.filters = nn.Linear(5, 3), nn.Linear(18, 5), nn.Conv2d(2, 3, 2)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def hooked(layer):
    layer.register_forward_hook(lambda _, inputs, outputs: -outputs)
    return layer


@pytest.mark.parametrize(
    "flatten",
    [
        lambda x: x.flatten(1),
        lambda x: x.view(x.size(0), -1),
        lambda x: x.reshape(-1, 18),
        lambda x: torch.reshape(x, (x.shape[0], -1)),
    ],
)
def test_a_subclass_that_is_a_chain_is_read_in_the_order_of_its_calls(flatten):
    def forward(m, x):
        maps = nn.functional.max_pool2d(torch.relu(m.filters(x)), 2)
        hidden = nn.functional.dropout(m.middle(flatten(maps)).relu(), training=m.training)
        return nn.functional.log_softmax(m.top(hidden), dim=1)

    module, rows, y = Written(forward), X[:5, :70], np.arange(5) % 3
    network = Network.from_torch(module, (5, 7))
    assert (network.layers, network.input_shape) == (
        (Conv2d(3, 2), MaxPool2d(2), Dense(5)),
        (2, 5, 7),
    )
    model = WangLandauDoS(network=network, fit_intercept=True, tol=1, random_state=0).fit(rows, y)
    load_into_torch(module.double().eval(), model.coefs_ + model.intercepts_)
    assert module(torch.tensor(rows).reshape(5, 2, 5, 7)).argmax(1).tolist() == y.tolist()


def test_weights_that_cannot_be_moved_whole_are_named():
    with pytest.warns(UserWarning, match=r"\['1.weight', '1.bias'\]"):
        weights_from_torch(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 3)))
    with pytest.raises(ValueError, match="pruned"):
        load_into_torch(prune.identity(nn.Linear(3, 2, False), "weight"), [np.ones((3, 2))])


@pytest.mark.parametrize("n_outputs", [1, 2, 4])
@pytest.mark.parametrize(
    ("bias", "values"), [(False, "binary"), (True, "ternary"), (True, "gaussian")]
)
def test_drawn_networks_make_the_same_errors_in_torch(n_outputs, bias, values):
    module = (
        nn.Sequential(
            nn.Sequential(
                nn.Conv2d(2, 3, 3, padding="same", bias=bias), nn.MaxPool2d(2), nn.ReLU()
            ),
            *(
                nn.Flatten(),
                nn.Linear(27, 5, bias),
                nn.ReLU(),
                nn.Dropout(),
                nn.Linear(5, n_outputs, bias),
            ),
        )
        .double()
        .eval()
    )
    y = np.arange(6) % min(max(n_outputs, 2), 3)
    options = {"weight_values": values, "fit_intercept": bias, "intercept_scaling": 0.5}
    model = WangLandauDoS(network=Network.from_torch(module), tol=0.3, random_state=0, **options)
    for network in model.fit(X[:6], y).sample_networks(2, 10):
        outputs = load_into_torch(module, network)(torch.tensor(X[:6]).reshape(-1, 2, 6, 6))
        classes = (
            outputs[:, 0] > 1e-9 if n_outputs == 1 else outputs.round(decimals=9).argmax(axis=1)
        )
        assert np.sum(classes.numpy() != y) == 2 == model.energy_of(weights_from_torch(module))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)], "Tanh is not supported"),
        ([nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, 1)], "BatchNorm1d"),
        ([nn.Linear(4, 3), nn.Linear(3, 1)], "Linear with no ReLU"),
        ([nn.ReLU(), nn.Linear(3, 1)], "ReLU is not supported here"),
        ([nn.Conv2d(1, 1, 2, stride=2), nn.ReLU(), nn.Linear(3, 1)], "stride"),
        ([nn.MaxPool2d(2, 1), nn.Linear(3, 1)], "stride"),
        ([nn.Linear(4, 3, False), nn.ReLU(), nn.Linear(3, 1)], "only some layers"),
        ([nn.Linear(4, 3), nn.ReLU()], "ends in ReLU.*TorchDoS"),
        ([shared := nn.Linear(3, 3), nn.ReLU(), shared], "share weights"),
        ([prune.identity(nn.Linear(3, 2), "weight")], "pruned"),
        ([nn.Linear(4, 3), nn.Softmax(0)], "not those of its layers"),
        ([nn.Linear(4, 1), nn.Softmax(1)], "not those of its layers"),
        ([hooked(nn.Linear(4, 2))], "not those of its layers"),
        ([Written(lambda m, x: m.top(m.middle(x).relu() + x))], "not a plain chain"),
        ([Written(lambda m, x: m.top(m.middle(x).tanh()))], "tanh is not supported"),
        ([Written(lambda m, x: m.top(x if x.sum() > 0 else -x))], "cannot be traced"),
    ],
)
def test_unsupported_modules_are_refused_by_name(layers, cause):
    with pytest.raises(ValueError, match=cause):
        Network.from_torch(nn.Sequential(*layers))


def test_a_fit_that_does_not_match_the_module_says_so():
    model = WangLandauDoS(network=Network.from_torch(nn.Sequential(nn.Linear(4, 1))), tol=0.3)
    with pytest.raises(ValueError, match="takes 4 inputs"):
        model.fit(X[:4], [0, 1] * 2)
    with pytest.warns(UserWarning, match="has biases, but fit_intercept is False"):
        model.fit(X[:4, :4], [0, 1] * 2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden_layer_sizes": (15,), "fit_intercept": True},
        {
            "network": Network([Conv2d(3, 3, 1), MaxPool2d(2), Dense(12)], (2, 6, 6)),
            "fit_intercept": True,
        },
    ],
)
def test_gradient_descent_finds_a_binary_solution(options, tmp_path):
    y = np.arange(12) % (3 if options else 2)
    dostk.save(BinaryConnectClassifier(random_state=0, **options).fit(X, y), tmp_path / "model")
    model = dostk.load(tmp_path / "model")
    flat = flat_weights(model.coefs_ + model.intercepts_ * bool(options), options)
    assert set(flat) == {-1, 1}
    assert energies(X, y, flat[None], options) == 0
    assert model.score(X, y) == 1


def test_gradient_descent_warns_when_it_finds_none():
    with pytest.warns(ConvergenceWarning, match="still makes 1 training errors"):
        BinaryConnectClassifier(max_iter=20, random_state=0).fit([[1.0], [1.0]], [0, 1])
