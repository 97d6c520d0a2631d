"""Class imbalance on Fashion-MNIST and MNIST (Mele et al., supplement, figure 4)."""

import numpy as np

from dostk import GlobalScaler
from dostk.datasets import select_classes
from dostk.experiments._study import Findings, Study, curve_rows
from dostk.plotting import DensityOfStatesDisplay
from dostk.plotting._canvas import finish, panels

# The share of class 1, and its colour: blue where class 0 prevails, green where class 1 does.
SHARES = {
    0.13: "#9ecae1",
    0.25: "#4292c6",
    0.38: "#08519c",
    0.5: "tab:red",
    0.62: "#006d2c",
    0.75: "#41ab5d",
    0.87: "#a1d99b",
}


def run(study: Study) -> Findings:
    sets = study.images(["fashion-mnist", "mnist"])
    totals = study.choose([78, 392], [78])
    rows, axes = [], np.atleast_2d(panels(len(sets), len(totals) + 1))
    for (name, (X, y)), (*curve_axes, peak_ax) in zip(sets.items(), axes, strict=True):
        scaler = GlobalScaler().fit(X)
        for total, ax, marker in zip(totals, curve_axes, "sD", strict=False):
            counts = [round(share * total) for share in SHARES]
            chosen = [select_classes(X, y, {0: total - count, 1: count}) for count in counts]
            data = [(scaler.transform(images), labels) for images, labels in chosen]
            results = study.densities(f"{name}, P = {total}", data, tol=study.choose(0.02, 0.05))
            peaks = []
            for count, dos, colour in zip(counts, results, SHARES.values(), strict=True):
                # The curve is symmetric, so the highest point of its lower half stands for both.
                peaks.append(int(np.argmax(dos.entropy[: total // 2 + 1])))
                labels = {"dataset": name, "n_class_0": total - count, "n_class_1": count}
                rows += curve_rows(dos, labels | {"peak_energy": peaks[-1]})
                display = DensityOfStatesDisplay(dos, name=f"P1 = {count}")
                display.plot(ax, kind="probability", color=colour)
            ax.set_title(f"{name}, P = {total}")
            finish(ax, fontsize="x-small", ncols=3, loc="upper center")
            imbalance = np.abs(0.5 - np.divide(counts, total))
            colours = list(SHARES.values())
            peak_ax.scatter(imbalance, np.divide(peaks, total), c=colours, marker=marker)
            peak_ax.plot([], [], marker, color="0.5", label=f"P = {total}")
            study.notes.append(f"{name}, P = {total}: P1 = {counts} peak at E = {peaks}")
        peak_ax.plot([0, 0.4], [0.5, 0.1], "k:", label="always the larger class")
        peak_ax.set(xlabel="imbalance |0.5 − P1/P|", ylabel="peak energy / P", title=name)
        finish(peak_ax)
    return rows, axes
