"""Real digits against their two Gaussian clones (Mele et al.)."""

import numpy as np

from dostk import GaussianClone, GlobalScaler
from dostk.datasets import select_classes
from dostk.experiments._study import Findings, Study, average, curve_rows
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import panels


def run(study: Study) -> Findings:
    name, (X, y) = study.digits()
    scaler = GlobalScaler().fit(X)
    pair = np.isin(y, (0, 1))
    X, y = scaler.transform(X[pair]), y[pair]
    clones = {kind: GaussianClone(kind).fit(X, y) for kind in ("full", "isotropic")}
    seeds = study.seeds(study.choose(5, 2))
    mixes = study.choose([(196, 196), (294, 98)], [(39, 39), (58, 20)])
    rows, axes = [], panels(len(mixes), 2)
    for counts, ax in zip(mixes, axes, strict=True):
        real = [
            select_classes(X, y, dict(enumerate(counts)), shuffle=True, random_state=s)
            for s in seeds
        ]
        variants = {"real": real}
        for kind, clone in clones.items():
            variants[f"{kind} clone"] = [
                (clone.sample(labels, random_state=seed), labels)
                for seed, (_, labels) in zip(seeds, real, strict=True)
            ]
        title = f"{name}, {counts[0]} + {counts[1]} images"
        for variant, data in variants.items():
            mean = average(study.densities(f"{title}, {variant}", data, tol=0.05))
            labels = {"dataset": name, "n_class_0": counts[0], "n_class_1": counts[1]}
            rows += curve_rows(mean, labels | {"data": variant})
            DensityOfStatesDisplay(mean, name=variant).plot(ax)
            study.notes.append(f"{title}, {variant}: deviation of E {mean.std:.1f}")
        ax[0].set_title(f"{title}; mean of {len(seeds)} draws", fontsize="medium")
    return rows, axes
