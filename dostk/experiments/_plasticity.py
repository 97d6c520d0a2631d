"""How much each layer changes when the data set does (Orientale Caputo, figure 2)."""

import numpy as np

from dostk._simd.arrays import Array
from dostk.experiments._study import Findings, Options, Study
from dostk.experiments._thesis import binary_images, stack_options, train, with_spread
from dostk.plotting._canvas import finish, panels, whole_ticks
from dostk.representation import plasticity

NORMS = ("l2", "rms", "relative")
CHANGES = (("mnist", "fashion-mnist"), ("fashion-mnist", "mnist"), ("emnist", "mnist"))


def _retrain(first: Array, second: Array, options: Options) -> dict[str, Array]:
    stack = train(first, options)
    before = [weights.copy() for weights in stack.coefs_]
    stack.set_params(warm_start=True).fit(second)
    return {norm: plasticity(before, stack, norm=norm) for norm in NORMS}


def run(study: Study) -> Findings:
    images = binary_images(study)
    changes = [pair for pair in CHANGES if set(pair) <= set(images)]
    if not changes:
        name, X = images.popitem()
        study.notes.append(
            f"No pair of sets is here, so the change is from {name} to its transpose."
        )
        images = {name: X, "transposed": X.reshape(-1, 28, 28).swapaxes(1, 2).reshape(X.shape)}
        changes = [(name, "transposed")]
    pairs = changes + [(first, first) for first, _ in changes]
    options = stack_options(study)
    cases = [(images[first], images[second], each) for first, second in pairs for each in options]
    results = iter(study.sweep("retraining", _retrain, cases))
    rows, axes = [], panels(1, len(NORMS))
    for index, (first, second) in enumerate(pairs):
        by_stack = [next(results) for _ in options]
        layers = np.arange(len(by_stack[0]["l2"])) + 1
        name = f"{first} again (control)" if first == second else f"{first} to {second}"
        style = {"color": f"C{index % len(changes)}", "linestyle": ":" if first == second else "-"}
        for norm, ax in zip(NORMS, axes, strict=True):
            values = np.array([each[norm] for each in by_stack])
            spread = values.std(axis=0, ddof=1)
            ax.errorbar(layers, values.mean(axis=0), spread, marker="o", ms=4, label=name, **style)
            ax.set(xlabel="layer", ylabel=f"change of the weights, {norm}", yscale="log")
            whole_ticks(ax.xaxis)
            study.notes.append(f"{name}, {norm}: {with_spread(values)}")
        for stack, each in enumerate(by_stack):
            labels = {"first": first, "second": second, "stack": stack}
            rows += [labels | {"layer": k, **{n: each[n][k - 1] for n in NORMS}} for k in layers]
    finish(axes[0])
    return rows, axes
