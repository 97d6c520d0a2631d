"""The entropy and test accuracy of random solutions against the number of training images.

After Pakman, Kreimer and Berchenko (2026), who set them beside those of gradient descent. The quick
version has smaller images and layers.
"""

import warnings

import numpy as np

from dostk import GlobalScaler, ImageResizer, WangLandauDoS
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._torch.loading import import_torch
from dostk.exceptions import NotConvergedWarning
from dostk.experiments._study import Findings, Options, Rows, Study
from dostk.networks import BinaryConnectClassifier, Conv2d, Dense, MaxPool2d, Network
from dostk.plotting._canvas import Panel, finish, panels

CLASSES = np.arange(10)
N_DESCENTS = 2
# Enough for two passes, and so for an error bar.
MOST_STEPS, RTOL = 1_600_000_000, 0.05
COLUMNS = ("random_accuracy", "descent_accuracy", "gap", "log_share_of_solutions", "entropy")


def _compare(
    train: tuple[Array, Array], test: tuple[Array, Array], sizes: tuple[int, int], options: Options
) -> Array:
    """Return the ``COLUMNS``, the error of the last two, and whether annealing converged."""
    network = Network([Conv2d(sizes[0], 3, padding=1), MaxPool2d(2), Dense(sizes[1])])
    model = WangLandauDoS(network=network, classes=CLASSES, energy_range=(0, 0), **options)
    with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
        votes = model.fit(*train).predict_proba(test[0])
    # The voters are drawn uniformly from the solutions, so their votes are their mean accuracy.
    dos = model.dos_
    counted = dos.log_probability[0], dos.entropy[0], dos.entropy_se[0]
    random = votes[np.arange(len(votes)), test[1]].mean() if counted[0] > -np.inf else np.nan
    trained = [
        BinaryConnectClassifier(network=network, classes=CLASSES, random_state=seed).fit(*train)
        for seed in range(N_DESCENTS)
    ]
    solved = [each.score(*test) for each in trained if each.converged_]
    descent = np.mean(solved) if solved else np.nan
    return np.array([random, descent, descent - random, *counted, model.converged_])


def run(study: Study) -> Findings:
    try:
        import_torch("The comparison with gradient descent")
    except ImportError as missing:
        raise ValueError(missing) from missing
    sets = study.images(["fashion-mnist", "mnist"])
    rows, axes = [], np.atleast_2d(panels(len(sets), 3))
    for (name, (X, y)), three in zip(sets.items(), axes, strict=True):
        own = _measure(study, name, X, y)
        _draw(own, name, *three)
        rows += own
    return rows, axes


def _measure(study: Study, name: str, X: Array, y: Array) -> Rows:
    X = ImageResizer(8).fit_transform(X).round() if study.quick else X
    counts, seeds = study.choose((25, 75, 200, 600), (25, 35, 45, 60)), study.seeds(3)
    sizes, n_test = study.choose((6, 64), (3, 32)), study.choose(1000, 500)
    steps = study.choose(MOST_STEPS, MOST_STEPS // 50)
    options, cases = study.options(schedule="anneal", tol=1, rtol=RTOL, max_steps=steps), []
    scaler = GlobalScaler().fit(X)
    for count in counts:
        for seed in seeds:
            order = make_generator(seed, f"{count} images").permutation(len(y))
            parts = [(scaler.transform(X[k]), y[k]) for k in (order[:count], order[-n_test:])]
            cases.append((*parts, sizes, options))
    results = np.reshape(study.sweep(name, _compare, cases), (len(counts), len(seeds), -1))

    rows: Rows = []
    for count, runs in zip(counts, results, strict=True):
        mean, error = runs.mean(axis=0), runs[:, :5].std(axis=0, ddof=1) / np.sqrt(len(seeds))
        # The bias that a run's own error allows for does not average out.
        error[3:5] = np.hypot(error[3:5], mean[5])
        n_converged = int(runs[:, -1].sum())
        row = {"data": name, "n_images": count, "n_training_sets": len(seeds)}
        for column, value, se in zip(COLUMNS, mean, error, strict=False):
            row |= {column: value, f"{column}_se": se}
        rows.append(row | {"n_converged": n_converged})
        study.notes.append(
            f"{name}, {count} images: ln P = {mean[3]:.1f} +- {error[3]:.1f}; accuracy of random "
            f"solutions {mean[0]:.3f} +- {error[0]:.3f}, of gradient descent {mean[1]:.3f} +- "
            f"{error[1]:.3f}, gap {mean[2]:.3f} +- {error[2]:.3f}; "
            f"{n_converged} of {len(seeds)} runs converged"
        )
    return rows


def _draw(rows: Rows, name: str, entropy: Panel, accuracy: Panel, gap: Panel) -> None:
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    counts, doubtful = table["n_images"], table["n_converged"] < table["n_training_sets"]
    curves = [
        (entropy, "log_share_of_solutions", "C0", None),
        (accuracy, "random_accuracy", "C0", "random solutions"),
        (accuracy, "descent_accuracy", "C1", "gradient descent"),
        (gap, "gap", "0.2", None),
    ]
    for ax, column, colour, label in curves:
        bars = 2 * table[f"{column}_se"]
        ax.errorbar(counts, table[column], bars, marker="o", color=colour, label=label)
        if doubtful.any() and column != "descent_accuracy":
            points = counts[doubtful], table[column][doubtful]
            ax.plot(*points, "o", color=colour, mfc="white", zorder=3, label="not converged")
    accuracy.axhline(0.1, color="0.5", linestyle=":", label="chance")
    gap.axhline(0, color="0.5", linestyle=":")
    entropy.set(ylabel="entropy of solutions less that of all networks", title=name)
    accuracy.set(ylabel="test accuracy")
    gap.set(ylabel="descent minus random", title="bars: two errors")
    for ax in (entropy, accuracy, gap):
        ax.set(xlabel="training images", xscale="log")
        ax.set_xticks(counts, map(str, counts))
        ax.minorticks_off()
    finish(accuracy)
