"""How much each layer changes when the data set does (Orientale Caputo, figure 2)."""

from typing import Any

import numpy as np

from dostk._simd.arrays import Array
from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import binary_images, stack_options, train
from dostk.plotting._canvas import panels, whole_ticks
from dostk.representation import plasticity

NORMS = ("l2", "rms", "relative")
CHANGES = (("mnist", "fashion-mnist"), ("fashion-mnist", "mnist"), ("emnist", "mnist"))


def _retrain(first: Array, second: Array, options: dict[str, Any]) -> dict[str, Array]:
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
    cases = [(images[first], images[second], stack_options(study)) for first, second in pairs]
    rows, axes = [], panels(1, len(NORMS))
    for index, values in enumerate(study.sweep("retraining", _retrain, cases)):
        (first, second), layers = pairs[index], np.arange(len(values["l2"])) + 1
        name = f"{first} again (control)" if first == second else f"{first} to {second}"
        style = {"color": f"C{index % len(changes)}", "linestyle": ":" if first == second else "-"}
        for norm, ax in zip(NORMS, axes, strict=True):
            ax.semilogy(layers, values[norm], marker="o", markersize=4, label=name, **style)
            ax.set(xlabel="layer", ylabel=f"change of the weights, {norm}")
            whole_ticks(ax.xaxis)
            study.notes.append(f"{name}, {norm}: {' '.join(f'{v:.3g}' for v in values[norm])}")
        rows += [
            {"first": first, "second": second, "layer": k, **{n: values[n][k - 1] for n in NORMS}}
            for k in layers
        ]
    axes[0].legend(frameon=False, fontsize="small")
    return rows, axes
