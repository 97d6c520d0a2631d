"""Results in words, and as files."""

import contextlib
import math
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from dostk import DensityOfStates, JointDensityOfStates, save
from dostk._io.files import write_csv
from dostk.plotting import DensityOfStatesDisplay, JointDensityOfStatesDisplay
from dostk.plotting._canvas import panels, save_png

DOS_FILES = ["dos.npz", "dos.csv", "dos.png"]
CURVE_FILES = ["generalization.npz", "generalization.csv", "generalization.png"]
OVERLAP_FILES = ["overlaps.csv", "overlaps.png"]
STATE_FILE = "ground_state.csv"
THERMAL_FILES = ["thermodynamics.csv", "thermodynamics.png"]
FILES_BESIDE_DOS = [*CURVE_FILES, *OVERLAP_FILES, STATE_FILE, *THERMAL_FILES]
MOST_PEAKS = 6
# A level so many nats below the bulk, or with ten times that entropy, is not given as a number.
DEEP = 50


def power_of_ten(log_value: float) -> str:
    """Write exp(log_value), which may be far beyond floating point.

    >>> power_of_ten(math.log(1234567)), power_of_ten(math.log(12.3))
    ('1.2e6', '12')
    """
    if -0.5 <= log_value < math.log(1e4):
        return f"{math.exp(log_value):.0f}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.1e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry)}"


def describe_dos(dos: DensityOfStates | JointDensityOfStates) -> list[str]:
    curve = dos.marginal if isinstance(dos, JointDensityOfStates) else dos
    of_system = curve.quantity == "energy"
    noun = "states" if of_system else "networks"
    lines = [f"{len(dos.entropy) - 1} rows, {dos.n_weights} weights"]
    if curve.quantity != "errors":
        size = f"{len(dos.entropy)} {'levels' if curve.bin_edges is None else 'bins'}"
        what = f"weights, {size} of {curve.quantity.replace('_', ' ')}"
        lines = [f"{dos.n_weights} {f'sites, {size}' if of_system else what}"]
    if not np.isfinite(curve.entropy).any():
        return [*lines, f"no {noun} were found in the range of energies"]
    lowest = np.flatnonzero(np.isfinite(curve.entropy))[0]
    entropy, se = curve.entropy[lowest], curve.entropy_se[lowest]
    if curve.counts is not None:
        size = f"exactly {curve.counts[lowest]:,} {noun}, entropy {entropy:.2f}"
    elif curve.approximate:
        size = f"approximate entropy {entropy:.2f}"
    else:
        error = f" +- {se:.2f}" if math.isfinite(se) else " (no error bar)"
        if curve.probably_too_low is not None and curve.probably_too_low[lowest]:
            error = " (probably too low)"
        amount = f"about {power_of_ten(entropy)} {noun}"
        amount = amount[:-1] if amount == f"about 1 {noun}" else amount
        if not curve.log_volume:
            amount = f"probability {math.exp(entropy):.2g}"
        size = f"{amount}, entropy {entropy:.2f}{error}"
        if (depth := curve.log_probability[lowest]) < -DEEP or entropy > 10 * DEEP:
            size = f"ln P = {depth:.2f}{error}, entropy {entropy:.2f}"
        if curve.entropy_lower_bound is not None:
            n_met = math.exp(curve.entropy_lower_bound[lowest])
            size += f"; the run met at least {n_met:,.0f} of them"
    place = f"{curve.min_energy:g}"
    if curve.bin_edges is not None:
        place = "{:.4g} to {:.4g}".format(*curve.bin_edges[lowest : lowest + 2])
    sampled = curve.counts is None and not curve.approximate
    lines.append(f"lowest level{' found' * sampled}: E = {place}, {size}")
    with contextlib.suppress(ValueError):  # a part of a curve has no mean
        moments = f"mean E {curve.mean:.2f}, spread {curve.std:.2f}"
        lines.append(f"all {noun}: {moments}, {_describe_peaks(curve)}")
    worst = dos.entropy_se[np.isfinite(dos.entropy)].max(initial=0)
    if worst > 0:
        lines.append(f"largest standard error: {f'{worst:.3f}' if worst < math.inf else 'unknown'}")
    return lines


def _describe_peaks(curve: DensityOfStates) -> str:
    """Name the highest peaks first, each with the fraction that its own level holds."""
    peaks = curve.peak_energies
    fractions = curve.probability[np.searchsorted(curve.energies, peaks)]
    order = np.argsort(-fractions.round(6), kind="stable")[:MOST_PEAKS]
    words = [f"{peaks[k]:g} ({100 * fractions[k]:.2g}%)".replace("1e+02", "100") for k in order]
    more = f" and {len(peaks) - len(order)} lower" * (len(peaks) > len(order))
    return f"peak at {', '.join(words)}{more}"


def describe_fit(model: BaseEstimator) -> list[str]:
    lines, floor = describe_dos(model.dos_), getattr(model, "min_log_probability_", -math.inf)
    if floor > -math.inf:
        lines.append(f"floor: levels with a probability below e^{floor:.0f} are not measured")
    if getattr(model.dos_, "approximate", False):
        state = "converged" if model.converged_ else "NOT CONVERGED"
        lines.append(f"approximate, by expectation propagation: no error bars; {state}")
    elif getattr(model.dos_, "counts", None) is None:
        state = "converged" if model.converged_ else "NOT CONVERGED"
        resumed = f", resumed from step {model.resumed_from_step_:,}" * bool(
            model.resumed_from_step_
        )
        effort = " of annealing" * (getattr(model, "schedule", None) == "anneal")
        if n_trips := getattr(model, "n_round_trips_", 0):
            effort = f", {n_trips:,} round trips to the hardest level"
        lines.append(f"{state}: {model.n_steps_:,} steps{effort}{resumed}")
    return lines


def write_dos(model: BaseEstimator, folder: Path) -> None:
    result, table, plot = (folder / name for name in DOS_FILES)
    save(model, result)
    write_csv(table, model.dos_.to_records())
    axes = panels(1, 2)
    if isinstance(model.dos_, JointDensityOfStates):
        for ax, kind in zip(axes, ("entropy", "entropy_se"), strict=True):
            JointDensityOfStatesDisplay(model.dos_).plot(ax, kind=kind)
    else:
        DensityOfStatesDisplay(model.dos_).plot(axes)
    if not model.converged_:
        axes[0].figure.suptitle("Not converged")
    save_png(axes, plot)
