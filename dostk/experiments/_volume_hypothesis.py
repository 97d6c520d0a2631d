"""The test accuracy of random solutions beside gradient descent's, against the training set's size.

After Pakman, Kreimer and Berchenko (2026). The quick version has smaller images and layers.
"""

from typing import Any

import numpy as np

from dostk import GlobalScaler, ImageResizer, WangLandauDoS
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk.experiments._study import Findings, Study
from dostk.networks import BinaryConnectClassifier, Conv2d, Dense, MaxPool2d, Network
from dostk.networks._torch import import_torch
from dostk.plotting._canvas import panels, show_legend, whole_ticks

CLASSES = np.arange(10)
N_DESCENTS = 4


def _compare(train: Any, test: Any, sizes: tuple[int, int], options: dict[str, Any]) -> Array:
    """Return the mean test accuracy of random solutions, that of descent, and ln P(solution)."""
    network = Network([Conv2d(sizes[0], 3, padding=1), MaxPool2d(2), Dense(sizes[1])])
    model = WangLandauDoS(network=network, classes=CLASSES, energy_range=(0, 0), **options)
    votes = model.fit(*train).predict_proba(test[0])
    # The voters are drawn uniformly from the solutions, so their share is their mean accuracy.
    random = votes[np.arange(len(votes)), test[1]].mean() if model.converged_ else np.nan
    trained = [
        BinaryConnectClassifier(network=network, classes=CLASSES, random_state=seed).fit(*train)
        for seed in range(N_DESCENTS)
    ]
    solved = [each.score(*test) for each in trained if each.converged_]
    return np.array([random, np.mean(solved) if solved else np.nan, model.dos_.log_probability[0]])


def run(study: Study) -> Findings:
    try:
        import_torch("The comparison with gradient descent")
    except ImportError as missing:
        raise ValueError(missing) from missing
    name, (X, y) = study.images(["fashion-mnist"]).popitem()
    X = GlobalScaler().fit_transform(ImageResizer(8).fit_transform(X) if study.quick else X)
    counts, seeds = study.choose((5, 10, 20, 30), (3, 5, 7, 9)), study.seeds(3)
    sizes, n_test = study.choose((6, 64), (3, 16)), study.choose(1000, 500)
    cases = []
    for count in counts:
        for seed in seeds:
            order = make_generator(seed, f"{count} images").permutation(len(y))
            parts = [(X[part], y[part]) for part in (order[:count], order[-n_test:])]
            cases.append((*parts, sizes, study.options(tol=0.5, max_steps=10**11)))
    results = np.reshape(study.sweep("training sets", _compare, cases), (len(counts), -1, 3))
    results = np.dstack([results, results[..., 1] - results[..., 0]])
    means, errors = results.mean(axis=1), results.std(axis=1, ddof=1) / np.sqrt(len(seeds))

    columns = ("random_accuracy", "descent_accuracy", "log_share_of_solutions", "gap")
    rows = []
    for count, mean, error in zip(counts, means, errors, strict=True):
        row = {"data": name, "n_images": count, "n_training_sets": len(seeds)}
        for column, value, se in zip(columns, mean, error, strict=True):
            row |= {column: value, f"{column}_se": se}
        rows.append(row)
        study.notes.append(
            f"{count} images: random solutions {mean[0]:.3f} +- {error[0]:.3f}, gradient descent "
            f"{mean[1]:.3f} +- {error[1]:.3f}, gap {mean[3]:.3f} +- {error[3]:.3f}"
        )
    accuracy, gap = axes = panels(1, 2)
    for index, label in enumerate(["random solutions", "gradient descent"]):
        accuracy.errorbar(counts, means[:, index], 2 * errors[:, index], marker="o", label=label)
    accuracy.axhline(0.1, color="0.5", linestyle=":", label="chance")
    gap.errorbar(counts, means[:, 3], 2 * errors[:, 3], marker="o", color="0.2")
    gap.axhline(0, color="0.5", linestyle=":")
    accuracy.set(xlabel="training images", ylabel="test accuracy", title=name)
    gap.set(xlabel="training images", ylabel="descent minus random", title="bars: two errors")
    whole_ticks(accuracy.xaxis, gap.xaxis)
    show_legend(accuracy)
    return rows, axes
