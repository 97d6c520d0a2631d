"""Sorted entropies and magnetisations of the units (Orientale Caputo, figures 5 and 6)."""

import numpy as np

from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import stacks
from dostk.plotting._canvas import finish, panels
from dostk.representation import unit_entropies


def run(study: Study) -> Findings:
    trained = stacks(study)
    rows, axes = [], np.atleast_2d(panels(len(trained), 2))
    for (name, (X, (stack, *_))), pair in zip(trained.items(), axes, strict=True):
        for layer, H in enumerate(stack.sample_hidden(X), 1):
            ranks = np.arange(H.shape[1]) + 1
            columns = {"entropy": unit_entropies(H), "magnetization": H.mean(axis=0)}
            columns = {key: np.sort(values)[::-1] for key, values in columns.items()}
            for ax, (key, values) in zip(pair, columns.items(), strict=True):
                ax.semilogx(ranks, values, label=f"layer {layer}")
                ax.set(xlabel="rank of the unit", ylabel=key, title=name)
            rows += [
                {
                    "dataset": name,
                    "layer": layer,
                    "rank": r,
                    **{k: v[r - 1] for k, v in columns.items()},
                }
                for r in ranks
            ]
    finish(axes[0, 0], fontsize="x-small", ncols=2)
    study.notes.append(
        "Any values fall once they are sorted; hfm-magnetization has the comparison."
    )
    return rows, axes
