"""The local entropy around the teacher and around a typical solution."""

import numpy as np
from scipy.special import gammaln

from dostk import JointDensityOfStates, JointWangLandauDoS, WangLandauDoS
from dostk._simd.arrays import Array
from dostk.datasets import make_teacher
from dostk.experiments._study import Findings, Options, Study, curve_rows
from dostk.plotting import JointDensityOfStatesDisplay
from dostk.plotting._canvas import finish, panels, whole_ticks


def _around(X: Array, y: Array, weights: Array, options: Options) -> JointDensityOfStates:
    model = JointWangLandauDoS(observable="distance", reference=[weights], **options)
    dos: JointDensityOfStates = model.fit(X, y).dos_
    return dos


def run(study: Study) -> Findings:
    n_rows, n = study.choose((28, 41), (18, 25))
    X, y, teacher = make_teacher(n_rows, n, return_teacher=True, random_state=study.seed)
    solution = WangLandauDoS(tol=0.2, random_state=study.seed).fit(X, y).sample_networks(0, 1)[0]
    centres = {"the teacher": teacher[0], "a typical solution": solution[0]}
    options = study.options(tol=study.choose(0.1, 0.2), energy_range=(0, 8))
    results = study.sweep("local entropy", _around, [(X, y, w, options) for w in centres.values()])

    rows, (*maps, ax) = [], panels(1, 3)
    distances = np.arange(n + 1)
    everything = gammaln(n + 1) - gammaln(distances + 1) - gammaln(n - distances + 1)
    ax.plot(distances, everything, "k:", label="all networks")
    for name, dos, map_ax in zip(centres, results, maps, strict=True):
        rows += [row for row in curve_rows(dos, {"centre": name}) if not np.isnan(row["entropy"])]
        JointDensityOfStatesDisplay(dos).plot(map_ax)
        map_ax.set_title(f"around {name}")
        found = np.isfinite(dos.entropy[0])
        bars = 2 * dos.entropy_se[0, found]
        ax.errorbar(distances[found], dos.entropy[0, found], bars, marker=".", label=name)
        study.notes.append(
            f"Around {name}: {np.exp(dos.entropy[0, 1]):.1f} solutions one flip away, most at "
            f"distance {np.argmax(dos.entropy[0])}, the farthest found at {distances[found][-1]}"
        )
    ax.set(
        xlabel="distance from the centre",
        ylabel="entropy at E = 0, nats",
        title=f"N = {n}, P = {n_rows}",
    )
    whole_ticks(ax.xaxis)
    finish(ax)
    study.notes.append("Given the data, a random teacher is itself a typical solution.")
    return rows, [*maps, ax]
