"""What a run has earned when its budget ends first, and what to tell its user."""

import math
from dataclasses import replace

import numpy as np

from dostk._simd.arrays import Array
from dostk.sampling._adaptive import ERRORS_BELOW_BOUND, TRIPS_TO_CONVERGE, AdaptiveWalk
from dostk.sampling._estimate import Estimate
from dostk.sampling._histogram import log_sum

# An energy has no error bar if cells without one hold more than this share of it.
MOST_UNSETTLED = 0.05


def earned(walk: AdaptiveWalk, latest: Estimate) -> Estimate:
    """Give each cell of an unfinished run the best estimate that has the round trips behind it.

    With fewer than convergence asks for, the walkers may agree and all have missed its main basin.
    """
    state, variables, shape = walk.state, walk.state.variables, walk.state.wanted.shape
    own, earlier, pool = latest, state.fallback, state.updated_pool()
    if earlier and (own.gaps or earlier.n_partial_sweeps > own.n_partial_sweeps):
        own = earlier
    other = own if pool is None else pool.estimate(variables, own.n_partial_sweeps)
    # A frozen bias is in equilibrium. Under changing ones, the walkers that have not come back
    # distort a cell by up to their number over its round trips.
    steady = (own is latest and state.phase == "measuring") & (2 * own.trips >= other.trips)
    trips = np.where(steady, own.trips, other.trips)
    drift = np.where(steady, 0, state.n_walkers / np.maximum(trips, 1))
    se = np.hypot(np.where(steady, own.se, other.se), drift)
    settled = (trips >= TRIPS_TO_CONVERGE * state.n_lanes) & np.isfinite(se)

    rough = state.updated_histogram().log_density[: variables.n_levels]
    unseen = np.where(rough == -np.inf, walk.model.rarest, rough)
    bound = state.known.log_shares(len(rough), walk.model)
    rough = np.where(walk.proven, np.maximum(unseen, bound), rough)
    log_share = np.where(settled, np.where(steady, own.log_share, other.log_share), rough)
    settled &= log_share >= bound - ERRORS_BELOW_BOUND * se
    log_share = np.where(settled, log_share, rough)
    shift = log_sum(log_share)
    log_share = np.maximum(log_share - shift, np.where(walk.proven & ~settled, bound, -np.inf))
    unsettled = np.exp(log_share[~settled]).sum() + abs(shift)
    se = np.where(settled, np.hypot(se, unsettled), np.inf)

    cells = log_share.reshape(shape)
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(np.exp(cells - log_sum(cells, axis=1)[:, None]))
    missing = np.sum(weights * ~settled.reshape(shape), axis=1)
    by_energy = np.sum(weights * np.where(settled, se, 1).reshape(shape), axis=1)
    by_energy[missing > MOST_UNSETTLED] = np.inf

    deviations = None
    if own.deviations is not None and other.deviations is not None:
        # What the lanes' scatter leaves of each error is taken to be common to all levels.
        deviations = np.where(
            steady.reshape(shape).min(axis=1, keepdims=True), own.deviations, other.deviations
        )
        rest = np.where(np.isinf(by_energy), 0, by_energy) ** 2 - np.sum(deviations**2, axis=1)
        deviations = np.c_[deviations, np.sqrt(np.maximum(rest, 0))].astype(np.float32)
    return replace(
        own,
        log_share=log_share,
        se=se,
        se_by_energy=by_energy,
        trips=trips,
        deviations=deviations,
        cell_deviations=None,
    )


def describe_doubt(walk: AdaptiveWalk, estimate: Estimate, judged: Array) -> str:
    state, name, shape = walk.state, walk.model.levels.name, walk.state.wanted.shape
    asked, found = state.wanted.any(axis=1), (estimate.log_share > -np.inf).reshape(shape).any(1)
    if not (asked & found).any():
        nearest = np.flatnonzero(judged.reshape(shape).any(axis=1))
        return (
            f"It has not reached the range asked for; the nearest level found is {name(nearest)}."
        )
    doubtful = (judged & (estimate.se > walk.tol)).reshape(shape).any(axis=1)
    unlinked = (walk.proven & (estimate.trips == 0)).reshape(shape).max(axis=1)
    unlinked &= asked & np.isinf(estimate.se_by_energy)
    numbers = np.flatnonzero(doubtful & asked | unlinked)
    if not len(numbers):
        return "All levels are near tol, but the final check was not reached."
    worst = estimate.se[judged].max()
    size = "unknown" if worst == math.inf or unlinked.any() else f"{worst:.2g}"
    text = f"Doubtful levels: {name(numbers)} (largest standard error: {size})."
    if unlinked.any():
        text += f" Known states prove {name(np.flatnonzero(unlinked))} occupied, but are not yet "
        text += "linked to the bulk."
    return text + " Levels beyond those found may exist."


def suggest_range(walk: AdaptiveWalk, estimate: Estimate, judged: Array) -> str:
    """Name the longest run of levels that are near ``tol`` even without all the walkers' time."""
    shape, levels = walk.state.wanted.shape, walk.model.levels
    worst = np.where(judged, estimate.se, 0).reshape(shape).max(axis=1)
    found = np.flatnonzero(judged.reshape(shape).any(axis=1) & walk.state.wanted.any(axis=1))
    for tol in (walk.tol, 0.1, 0.25, 0.5):
        poor = np.flatnonzero(worst[found] > tol)
        run = max(
            np.split(found, np.union1d(poor, poor + 1)), key=lambda r: np.sum(worst[r] <= tol)
        )
        if tol >= walk.tol and len(run) > 1:
            if len(run) == len(found):
                return "" if tol == walk.tol else f"tol={tol:g}"
            low, high = levels.middles[run[[0, -1]]]
            looser = "" if tol == walk.tol else f" with tol={tol:g}"
            return f"energy_range=({low:g}, {high:g}){looser}"
    return ""
