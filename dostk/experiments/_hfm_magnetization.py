"""Magnetisations of four layers beside the HFM's (Orientale Caputo, figures 8 and 9)."""

import numpy as np

from dostk import HierarchicalFeatureModel
from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import stacks
from dostk.hfm import magnetization
from dostk.plotting._canvas import panels, whole_ticks


def run(study: Study) -> Findings:
    trained = stacks(study)
    rows, axes = [], np.atleast_2d(panels(len(trained), 4, (3.8, 3.2)))
    for (name, (X, stack)), row_of_axes in zip(trained.items(), axes, strict=True):
        states = stack.sample_hidden(X)
        for layer, ax in zip((1, 2, len(states) - 1, len(states)), row_of_axes, strict=True):
            H = states[layer - 1]
            positions = np.arange(H.shape[1]) + 1
            for gauge, colour in (("magnetization", "C0"), ("greedy", "C1")):
                model = HierarchicalFeatureModel(gauge).fit(H)
                seen, theory = (
                    model.transform(H).mean(axis=0),
                    magnetization(len(positions), model.g_),
                )
                ax.plot(
                    positions, seen, ".", c=colour, ms=3 if layer < 3 else 8, label=f"{gauge} gauge"
                )
                ax.plot(positions, theory, c=colour, label=f"HFM, g = {model.g_:.2f}")
                labels = {"dataset": name, "layer": layer, "gauge": gauge, "g": model.g_}
                rows += [
                    labels | {"position": k, "magnetization": seen[k - 1], "hfm": theory[k - 1]}
                    for k in positions
                ]
                gap = np.sqrt(np.mean((seen - theory) ** 2))
                study.notes.append(f"{name}, layer {layer}, {gauge} gauge: RMS gap {gap:.3f}")
            ax.set(
                xlabel="position",
                ylabel="magnetization",
                title=f"{name}, layer {layer}",
                ylim=(0, 1),
            )
            whole_ticks(ax.xaxis)
            ax.legend(frameon=False, fontsize="x-small")
    return rows, axes
