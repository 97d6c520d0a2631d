"""The loss that dostk sees is the one that the user's own call gives, however they hold it."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from dostk import LocalLearningCoefficient, TorchDoS
from dostk.exceptions import ApproximationWarning, NotConvergedWarning

torch = pytest.importorskip("torch")
from torch import distributions, nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.data import DataLoader, IterableDataset, TensorDataset  # noqa: E402

from dostk._torch.running import steady_torch  # noqa: E402

DICE = torch.Generator().manual_seed(0)
X, Y = torch.randn(23, 4, generator=DICE), torch.arange(23) % 3
TOKENS = torch.randint(1, 5, (23, 6), generator=DICE)
MASK = torch.arange(6) < 2 + torch.arange(23)[:, None] % 5
LABELS = torch.where(MASK, TOKENS, -100)


class Module(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in (layers or {"a": nn.Linear(4, 3)}).items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


class Language(nn.Module):
    """As Hugging Face's are, it is called by keywords and shifts the labels itself."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(5, 3, padding_idx=0), nn.LSTM(3, 5, batch_first=True)

    def forward(self, input_ids, attention_mask, labels=None):
        logits = self.lstm(self.embed(input_ids * attention_mask))[0]
        if labels is None:
            return {"logits": logits}
        loss = functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return SimpleNamespace(loss=loss)


def listed():
    module = Module(lambda m, x: x @ m.kept[0].T + m.a.bias)
    module.kept = [module.a.weight]
    return module


def with_buffers():
    def forward(m, x):
        turned = torch.view_as_real(torch.view_as_complex(x.reshape(-1, 2, 2)) * m.turns).flatten(1)
        return torch.sparse.mm(m.mixing, m.a(turned).T).T

    module = Module(forward)
    module.register_buffer("turns", torch.tensor([1j, 1]))
    module.register_buffer("mixing", torch.eye(3).roll(1, 0).to_sparse())
    return module


def entropy(module):
    return functional.cross_entropy(module(X), Y)


def of_tokens(module):
    return module(TOKENS, MASK, LABELS).loss


def ragged(rows):
    width = max(int(row["attention_mask"].sum()) for row in rows)
    return {key: torch.stack([row[key][:width] for row in rows]) for key in rows[0]}


WORDS = {"input_ids": TOKENS, "attention_mask": MASK, "labels": LABELS}
WEIGHED = nn.CrossEntropyLoss(torch.tensor([1.0, 5, 0.2]))
CASES = {
    "branch": (Module(lambda m, x: m.a(x) * (1 if m.a.bias.sum() > 0 else 2)), (X, Y), {}, entropy),
    "graph": (Module(lambda m, x: m.a(torch.eye(23).roll(1, 0) @ x)), (X, Y), {}, entropy),
    "list": (listed(), (X, Y), {}, entropy),
    "buffers": (with_buffers(), (X, Y), {}, entropy),
    "loader": (nn.Linear(4, 3), [DataLoader(TensorDataset(X, Y), 5, shuffle=True)], {}, entropy),
    "data set": (nn.Linear(4, 3), [TensorDataset(X, Y)], {"parameters": ["w*"]}, entropy),
    "mask": (nn.Linear(4, 3), (X, Y), {"parameters": {"weight": torch.eye(3, 4) > 0}}, entropy),
    "weights": (nn.Linear(4, 3), (X, Y), {"loss": WEIGHED}, lambda m: WEIGHED(m(X), Y)),
    "sum": (
        nn.Linear(4, 3),
        (X, Y),
        {"loss": nn.CrossEntropyLoss(reduction="sum")},
        lambda m: 23 * entropy(m),
    ),
    "no mean": (nn.Linear(4, 3), (X, Y), {"loss": lambda out, _: out.var()}, lambda m: m(X).var()),
    "softmax": (
        nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)),
        (X, Y),
        {},
        lambda m: functional.nll_loss(m(X).log(), Y),
    ),
    "sigmoid": (
        nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()),
        (X, Y % 2),
        {},
        lambda m: functional.binary_cross_entropy(m(X)[:, 0], Y % 2.0),
    ),
    "own loss": (Language(), [WORDS], {"loss": "module"}, of_tokens),
    "ragged": (
        Language(),
        [
            DataLoader(
                [{k: v[n] for k, v in WORDS.items()} for n in range(23)], 2, collate_fn=ragged
            )
        ],
        {"loss": "module"},
        of_tokens,
    ),
    "tokens": (
        Language(),
        [WORDS | {"labels": functional.pad(LABELS[:, 1:], (0, 1), value=-100)}],
        {},
        of_tokens,
    ),
}


@pytest.mark.parametrize("batch_size", ["auto", 4])
@pytest.mark.parametrize("name", [*CASES, pytest.param("compiled", marks=pytest.mark.slow)])
def test_losses_and_gradients_are_the_users_own(name, batch_size):
    module, data, options, own_loss = CASES.get(name, CASES["list"])
    module = torch.compile(module, backend="eager") if name == "compiled" else module
    model = LocalLearningCoefficient(module, batch_size=batch_size, **options)
    with steady_torch():
        rows = model._read_data(*[*data, None][:2], ("log_loss", "module"))
        problem = model._read_module(rows, 0.3, True, 1.0, 1)[0].problem
        states = problem.noise(7, 4, problem.n_sites)

        def steer(outputs, chunk, _):
            return (loss := problem.loss_of(outputs, chunk)), loss[None]

        slopes, losses, _ = problem.force(steer, "test", states, states)
    assert len(problem.chunks) == (1 if batch_size == "auto" or name in ("no mean", "graph") else 6)
    for state, slope, loss in zip(states, slopes, losses, strict=True):
        twin, values = copy.deepcopy(module), problem.parameters(state)
        twin.load_state_dict(values, strict=False)
        truth = own_loss(twin)
        truth.backward()
        masks, grads = problem.task.prior.masks, dict(twin.named_parameters())
        grads = [grads[key].grad[masks.get(key, ...)].flatten() for key in values]
        torch.testing.assert_close(
            (loss, slope), (truth, 0.3 * torch.cat(grads)), rtol=1e-4, atol=1e-5
        )
    assert name not in ("own loss", "tokens") or not values["embed.weight"][0].any()


def test_a_lambda_that_reaches_the_original_is_refused_before_any_harm():
    module = Module(lambda m, x: m.block(x), a=nn.Linear(4, 3), norm=nn.BatchNorm1d(4))
    module.block = lambda x: module.a(module.norm(x))
    with pytest.raises(ValueError, match=r"original's 'norm\."):
        TorchDoS(module).fit(X, Y)
    assert module.norm.num_batches_tracked == 0
    linear = nn.Linear(4, 3)
    with pytest.raises(ValueError, match="original's 'weight'"):
        LocalLearningCoefficient(linear, loss=lambda out, _: out.sum() + linear.weight.T.sum()).fit(
            X, Y
        )


def test_what_cannot_be_read_is_named():
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                yield X[0], Y[0]

    for data, message in [
        ((Endless(),), "more than max_memory"),
        ((TensorDataset(X),), r"must give \(x, y\) or dicts"),
        ((TensorDataset(X, Y), Y), "y must be None"),
        (({"x": X, "z": X[:3]}, Y), "arrays of one length"),
        ((X,), "y is None"),
    ]:
        with pytest.raises(ValueError, match=message):
            LocalLearningCoefficient(nn.Linear(4, 3), max_memory=10**5).fit(*data)
    with pytest.raises(ValueError, match="does not shift"):
        LocalLearningCoefficient(Language()).fit(WORDS)
    with pytest.raises(ValueError, match="spectral norm"):
        TorchDoS(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), prior=1.0).fit(X, Y)


def test_a_batch_norm_takes_the_statistics_of_each_drawn_network():
    """Centred on their own mean, two rows have opposite signs: both are right or both wrong."""
    module = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    rows = np.array([[5.0, 1], [5, 1.2]])
    model = TorchDoS(module, tol=0.05, random_state=0).fit(rows, [0, 1])
    assert abs(model.dos_.entropy[0] + np.log(2)) < 4 * model.dos_.entropy_se[0]
    module.eval().load_state_dict(model.sample_networks(0)[0])
    assert (module(torch.tensor(rows).float())[:, 0] > 0).tolist() == [False, True]
    assert model.predict(rows[1:]).tolist() == [1]


def test_torch_losses_for_classes_make_a_classifier_of_loaders_and_tokens():
    loader = DataLoader(TensorDataset(X, (X[:, 0] > 0).float()), 8)
    model = TorchDoS(nn.Linear(4, 1), loss=nn.BCEWithLogitsLoss(), tol=2, random_state=0).fit(
        loader
    )
    assert model.classes_.tolist() == [0, 1]
    assert model.score(loader) > 0.9
    words = WORDS | {"labels": torch.where(MASK, 4 - TOKENS, -100)}
    options = {"loss": "log_loss", "prior": 0.01, "local": True, "max_beta": 1, "random_state": 0}
    model = TorchDoS(module := Language(), tol=2, **options).fit(words)
    logits = module(TOKENS, MASK)["logits"]
    assert model.center_loss_ == pytest.approx(
        functional.cross_entropy(logits.mT, words["labels"]).item()
    )
    assert model.predict(words).shape == (23, 6)


def test_global_modes_change_nothing_and_are_put_back():
    def entropy():
        return TorchDoS(nn.Linear(4, 1), random_state=0).fit(np.eye(4), Y[:4] % 2).dos_.entropy

    plain, convolutions = entropy(), torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "tf32"
    try:
        with torch.autocast("cpu"), torch.no_grad():
            np.testing.assert_array_equal(entropy(), plain)
            assert torch.is_autocast_enabled("cpu")
        assert convolutions.fp32_precision == "tf32"
    finally:
        convolutions.fp32_precision = before


@pytest.mark.parametrize("penalty", [1e30, np.inf])
@pytest.mark.parametrize("beta", [0.02, pytest.param(10, marks=pytest.mark.slow)])
def test_a_forbidden_part_of_the_prior_has_no_weight(penalty, beta):
    def loss(outputs, _):
        return torch.where(outputs[0, 0] < -0.3, penalty, 50 * outputs.square().sum())

    options = {"prior": distributions.Uniform(-1.0, 1.0), "max_beta": beta, "random_state": 0}
    model = TorchDoS(nn.Linear(4, 1, bias=False), loss=loss, **options).fit(np.eye(4), np.zeros(4))
    root, state = np.sqrt(50 * beta), model.dos_.thermodynamics(beta)
    halves = np.sqrt(np.pi) / 4 / root * special.erf(root * np.array([1, 0.3]))
    truth = 3 * np.log(2 * halves[0]) + np.log(halves.sum())
    assert abs(state.log_partition - truth) < 4 * state.log_partition_se < 2
    assert model.dos_.probability.sum() == pytest.approx(0.65, abs=0.1)


def test_a_prior_that_piles_up_at_its_ends_stays_inside_them():
    def loss(chance, heads):
        return -(heads * chance.log() + (1 - heads) * (-chance).log1p()).mean()

    model = TorchDoS(
        nn.Linear(1, 1, bias=False), loss=loss, prior=distributions.Beta(0.5, 0.5), random_state=0
    )
    state = model.fit(np.ones((20, 1)), np.arange(20.0)[:, None] % 2).dos_.thermodynamics(20)
    truth = special.betaln(10.5, 10.5) - special.betaln(0.5, 0.5)
    assert abs(state.log_partition - truth) < 4 * state.log_partition_se


def test_a_narrow_well_that_only_a_descent_finds_leaves_no_error_bar():
    """The well holds some e^-30 of the prior, and lies 100 nats deep."""

    def loss(w, _):
        return 3 * (w - 1).norm() - 100 * torch.exp(-5e3 * (w - 1).square().sum())

    model = TorchDoS(nn.Linear(6, 1, bias=False), loss=loss, prior=1.0, max_beta=1, random_state=0)
    model.set_params(max_steps=2 * 10**6)
    with pytest.warns(NotConvergedWarning, match="narrow well"):
        model.fit(np.eye(6), np.zeros(6))
    assert model.dos_.thermodynamics(1).log_partition_se == np.inf


def test_a_narrow_wedge_of_solutions_is_not_called_empty():
    angles = np.array([0.7, 0.7 + 1e-5])
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    model = TorchDoS(nn.Linear(2, 1, bias=False), max_steps=60_000, random_state=0)
    with pytest.warns(NotConvergedWarning):
        assert not model.fit(rows, [0, 1]).converged_


def test_the_top_of_a_hump_is_no_limit():
    module = nn.Linear(30, 1, bias=False)
    nn.init.zeros_(module.weight)
    options = {"loss": "squared_error", "local": True, "prior": 0.1, "tol": 2, "random_state": 0}
    rows = np.eye(30)[:2] * 2**0.5
    model = TorchDoS(module, max_beta=380, **options).fit(rows, rows @ np.full(30, 0.5))
    with pytest.warns(ApproximationWarning, match="not levelled off"):
        assert model.learning_coefficient().value > 5
