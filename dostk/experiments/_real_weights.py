"""The entropy of a small Gaussian network over its training loss and its test errors.

After Yang et al. (2025), on two digits or two kinds of clothes.
"""

import numpy as np
from scipy.special import softmax

from dostk import GlobalScaler, ImageResizer, JointDensityOfStates, JointWangLandauDoS
from dostk._simd.arrays import Array
from dostk.datasets import select_classes
from dostk.experiments._study import Findings, Options, Study, curve_rows
from dostk.plotting import JointDensityOfStatesDisplay
from dostk.plotting._canvas import finish, panels


def _joint(X: Array, y: Array, held_out: Array, options: Options) -> JointDensityOfStates:
    dos: JointDensityOfStates = JointWangLandauDoS(**options).fit(X, y, held_out).dos_
    return dos


def run(study: Study) -> Findings:
    name, (X, y) = study.digits()
    n_train, n_test = study.choose((30, 20), (12, 8))
    X = GlobalScaler().fit_transform(ImageResizer(study.choose(6, 4)).fit_transform(X))
    X, y = select_classes(X, y, dict.fromkeys((0, 1), (n_train + n_test) // 2))
    held_out = np.zeros(len(y), bool)
    for label in (0, 1):
        held_out[np.flatnonzero(y == label)[-n_test // 2 :]] = True
    options = study.options(
        hidden_layer_sizes=(study.choose(6, 3),),
        activation="relu",
        weight_values="gaussian",
        loss="log_loss",
        bins=24,
        energy_range=(0, 1.2),
        min_log_probability=study.choose(-30, -15),
        tol=study.choose(0.15, 0.3),
    )
    (dos,) = study.sweep("real weights", _joint, [(X, y, held_out, options)])

    entropy_map, ax = axes = panels(1, 2)
    JointDensityOfStatesDisplay(dos).plot(entropy_map)
    # Near the floor, too many of a level's cells are missing for a mean.
    levels = np.flatnonzero(dos.marginal.entropy > options["min_log_probability"] + 6)
    shares = softmax(np.nan_to_num(dos.entropy[levels], nan=-np.inf, neginf=-np.inf), axis=1)
    rates, losses = dos.values / n_test, dos.energies[levels]
    mean = shares @ rates
    pulls = shares * (rates - mean[:, None])
    spread = np.sqrt(np.sum(pulls * (rates - mean[:, None]), axis=1))
    # A bound, whatever the correlation of the cells' errors.
    se = np.nansum(np.abs(pulls) * dos.entropy_se[levels], axis=1)
    ax.errorbar(losses, mean, 2 * se, marker=".", label="mean")
    ax.fill_between(losses, mean - spread, mean + spread, alpha=0.2, label="± one deviation")
    ax.set(
        xlabel="training log loss E", ylabel="test error", title=f"{name}, {dos.n_weights} weights"
    )
    finish(ax)
    for index in (0, len(levels) // 4, len(levels) // 2):
        study.notes.append(
            f"Loss {losses[index]:.2f}: ln P = {dos.marginal.entropy[levels[index]]:.1f}, test "
            f"error {mean[index]:.3f} +- {se[index]:.3f}, spread {spread[index]:.3f}"
        )
    return [row for row in curve_rows(dos, {"data": name}) if np.isfinite(row["entropy"])], axes
