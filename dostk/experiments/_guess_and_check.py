"""How rare LeNets that fit are, and how they generalise beside SGD's, by images, width and depth.

After Peleg and Hein (2024), on two classes: the digits 0 and 7.
"""

import numpy as np

from dostk import TorchDoS
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._torch.loading import import_torch
from dostk.experiments._study import Findings, Options, Rows, Study
from dostk.plotting._canvas import Panel, finish, panels

CLASSES, N_DESCENTS, N_TEST = (0, 7), 5, 400
COLUMNS = ("log_probability_of_fit", "random_accuracy", "descent_accuracy")
TITLES = {"n_images": "training images", "width": "width, relative to LeNet", "depth": "layers"}


def _compare(
    train: tuple[Array, Array],
    test: tuple[Array, Array],
    width: float,
    depth: int,
    options: Options,
) -> Array:
    """Return the values of ``COLUMNS``, and whether the count converged."""
    from dostk._torch.lenet import descend, lenet

    module = lenet(width, depth, n_classes=2)
    model = TorchDoS(module, energy_range=(0, 0), **options).fit(*train)
    # The voters are drawn from the solutions, so their votes are their mean accuracy.
    votes, found = model.predict_proba(test[0]), model.dos_.entropy[0] > -np.inf
    random = votes[np.arange(len(votes)), test[1]].mean() if found else np.nan
    trained = [descend(module, train[0], train[1], test[0], seed) for seed in range(N_DESCENTS)]
    solved = [np.mean(classes == test[1]) for classes in trained if classes is not None]
    descent = np.mean(solved) if solved else np.nan
    return np.array([model.dos_.entropy[0], random, descent, model.converged_])


def run(study: Study) -> Findings:
    try:
        import_torch("This experiment")
    except ImportError as missing:
        raise ValueError(missing) from missing
    name, (X, y) = study.digits()
    X, y = X[np.isin(y, CLASSES)], (y[np.isin(y, CLASSES)] == CLASSES[1]).astype(np.int64)
    X = ((X - X.mean()) / X.std()).reshape(-1, 1, 28, 28).astype(np.float32)
    usual = {"n_images": study.choose(12, 4), "width": 1 / 3, "depth": 5}
    varied: dict[str, tuple[float, ...]] = {
        "n_images": study.choose((2, 4, 8, 12, 16, 32), (2, 4, 6)),
        "width": study.choose((1 / 6, 1 / 3, 2 / 3, 1), (1 / 6, 1 / 3)),
        "depth": study.choose((2, 3, 4, 5), (3, 5)),
    }
    points = [(key, usual | {key: value}) for key, values in varied.items() for value in values]
    distinct, seeds = sorted({tuple(point.values()) for _, point in points}), study.seeds(3)
    cases, n_test = [], min(N_TEST, len(y) // 2)
    for count, width, depth in distinct:
        for seed in seeds:
            order = make_generator(seed, "two classes").permutation(len(y))
            chosen = np.concatenate([order[y[order] == k][: int(count) // 2] for k in (0, 1)])
            parts = [(X[each], y[each]) for each in (chosen, order[-n_test:])]
            cases.append((*parts, width, depth, study.options(tol=0.35) | {"random_state": seed}))
    results = np.reshape(study.sweep(name, _compare, cases), (len(distinct), len(seeds), -1))

    rows: Rows = []
    for key, point in points:
        runs = results[distinct.index(tuple(point.values()))]
        mean, error = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(len(seeds))
        row = {"data": name, "varied": key, **point, "n_training_sets": len(seeds)}
        for column, value, se in zip(COLUMNS, mean, error, strict=False):
            row |= {column: value, f"{column}_se": se}
        rows.append(row | {"n_converged": int(runs[:, -1].sum())})
        study.notes.append(
            f"{key} {point[key]:.2g}: ln P(fit) {mean[0]:.1f} +- {error[0]:.1f}; accuracy of "
            f"random solutions {mean[1]:.3f} +- {error[1]:.3f}, of SGD {mean[2]:.3f} +- "
            f"{error[2]:.3f}"
        )
    axes = panels(2, len(varied))
    for key, column in zip(varied, axes.T, strict=True):
        _draw([row for row in rows if row["varied"] == key], key, *column)
    axes[0, 0].set(title=f"{name}, classes 0 and 7; bars: two errors")
    finish(axes[1, 0])
    return rows, axes


def _draw(rows: Rows, key: str, volume: Panel, accuracy: Panel) -> None:
    places, labels = [row[key] for row in rows], (None, "random solutions", "SGD")
    for ax, column, label in zip((volume, accuracy, accuracy), COLUMNS, labels, strict=True):
        values, se = (np.array([row[name] for row in rows]) for name in (column, f"{column}_se"))
        ax.errorbar(places, values, 2 * se, marker="o", label=label)
        ax.set_xticks(places, [f"{place:.2g}" for place in places])
    volume.set(ylabel="ln P(fit)")
    accuracy.set(xlabel=TITLES[key], ylabel="test accuracy")
