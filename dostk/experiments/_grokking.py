"""The local learning coefficient of a transformer, while it learns addition modulo a prime.

It first learns its rows by heart, and generalises much later (Power et al. 2022).
"""

import numpy as np
from sklearn.utils import Bunch

from dostk import LocalLearningCoefficient
from dostk._torch.loading import import_torch
from dostk.dos import learning_coefficient_curve
from dostk.experiments._study import Findings, Options, Study
from dostk.plotting import CoefficientCurveDisplay
from dostk.plotting._canvas import finish, panels

PRIME, TRAINING_PART, LOCALIZATION = 31, 0.8, 1000.0
GROUPS = {
    "all": ["*"],
    "embeddings": ["*embedding.*"],
    "attention": ["attention.*", "query"],
    "MLP": ["mlp.*"],
}


def _train_and_measure(prime: int, steps: list[int], groups: list[str], options: Options) -> Bunch:
    torch = import_torch("This experiment")
    from dostk._torch.transformer import modular_addition, train_transformer

    X, y = map(torch.tensor, modular_addition(prime, options["random_state"]))
    n = int(TRAINING_PART * len(X))
    module, states = train_transformer(X[:n], y[:n], prime, steps, options["random_state"])
    model = LocalLearningCoefficient(module, localization=LOCALIZATION, **options)
    chosen = {name: GROUPS[name] for name in groups}
    curve = learning_coefficient_curve(model, states, X[:n], y[:n], groups=chosen)
    right = []
    for state in states.values():
        module.load_state_dict(state)
        right.append((module(X).argmax(dim=1) == y).numpy())
    curve.train_accuracy, curve.test_accuracy = (
        a.mean(1) for a in np.split(np.array(right), [n], 1)
    )
    return curve


def run(study: Study) -> Findings:
    try:
        import_torch("This experiment")
    except ImportError as missing:
        raise ValueError(missing) from missing
    groups = study.choose(list(GROUPS), ["all"])
    steps = study.choose([50, 100, 200, 400, 700, 1000, 1500, 2000, 3000], [100, 400, 2000])
    options = study.options(rtol=study.choose(0.03, 0.1))
    (curve,) = study.sweep("training", _train_and_measure, [(PRIME, steps, groups, options)])

    accuracy, coefficient = axes = panels(1, 2)
    accuracy.plot(steps, curve.train_accuracy, "o-", markersize=4, label="training rows")
    accuracy.plot(steps, curve.test_accuracy, "s--", markersize=4, label="test rows")
    accuracy.set(xlabel="step of training", ylabel="accuracy", xscale="log")
    finish(accuracy)
    coefficient.set_xscale("log")
    CoefficientCurveDisplay(curve).plot(coefficient)
    rows = [
        {"step": step, "parameters": name}
        | {key: curve[key][k] for key in ("train_accuracy", "test_accuracy")}
        | {key: curve[key][number, k] for key in ("value", "se", "converged")}
        for number, name in enumerate(groups)
        for k, step in enumerate(steps)
    ]
    study.notes += [
        f"step {row['step']}: test accuracy {row['test_accuracy']:.2f}, coefficient "
        f"{row['value']:.1f} +- {row['se']:.1f}"
        for row in rows[: len(steps)]
    ]
    return rows, axes
