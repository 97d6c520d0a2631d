"""Magnetisations of four layers beside the HFM's (Orientale Caputo, figures 8 and 9)."""

import numpy as np

from dostk import HierarchicalFeatureModel
from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import stacks, with_spread
from dostk.hfm import magnetization
from dostk.plotting._canvas import finish, panels, whole_ticks

GAUGES = {"magnetization": "C0", "greedy": "C1"}


def run(study: Study) -> Findings:
    """Draw the first stack, and list them all."""
    trained = stacks(study)
    rows, axes = [], np.atleast_2d(panels(len(trained), 4, (3.8, 3.2)))
    for (name, (X, models)), row_of_axes in zip(trained.items(), axes, strict=True):
        states = [stack.sample_hidden(X) for stack in models]
        for layer, ax in zip((1, 2, len(states[0]) - 1, len(states[0])), row_of_axes, strict=True):
            for gauge, colour in GAUGES.items():
                gaps = []
                for stack, H in enumerate(each[layer - 1] for each in states):
                    model, positions = HierarchicalFeatureModel(gauge).fit(H), range(H.shape[1])
                    seen, theory = (
                        model.transform(H).mean(axis=0),
                        magnetization(H.shape[1], model.g_in_sample_),
                    )
                    gaps.append([np.sqrt(np.mean((seen - theory) ** 2))])
                    labels = {
                        "dataset": name,
                        "stack": stack,
                        "layer": layer,
                        "gauge": gauge,
                        "g": model.g_in_sample_,
                    }
                    rows += [
                        labels | {"position": k + 1, "magnetization": seen[k], "hfm": theory[k]}
                        for k in positions
                    ]
                    if not stack:
                        places, size = np.add(positions, 1), 3 if layer < 3 else 8
                        ax.plot(places, seen, ".", c=colour, ms=size, label=f"{gauge} gauge")
                        ax.plot(
                            places, theory, c=colour, label=f"HFM, g = {model.g_in_sample_:.2f}"
                        )
                gap = with_spread(np.array(gaps))
                study.notes.append(f"{name}, layer {layer}, {gauge} gauge: RMS gap {gap}")
            title = f"{name}, layer {layer}"
            ax.set(xlabel="position", ylabel="magnetization", title=title, ylim=(0, 1))
            whole_ticks(ax.xaxis)
            finish(ax, fontsize="x-small")
    return rows, axes
