"""What a run has earned when its budget ends first, and what to tell its user."""

import math
from dataclasses import replace

import numpy as np

from dostk._density.diagnostics import (
    AffordableRequest,
    DeepSpectrum,
    Diagnostic,
    ImpreciseLevels,
    UnreachedLevels,
    UnreachedRange,
)
from dostk._density.log_arrays import log_sum
from dostk._simd.arrays import Array
from dostk.sampling._flat.reweighting import Estimate
from dostk.sampling._flat.walk import ERRORS_BELOW_BOUND, TRIPS_TO_CONVERGE, AdaptiveWalk

# An energy has no error bar if cells without one hold more than this fraction of it.
MOST_WITHOUT_ERROR = 0.05
# A run that has come this many nats down, and is still without error bars there, should anneal.
DEEP = 50


def best_estimate(walk: AdaptiveWalk, latest: Estimate) -> Estimate:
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
    has_error = (trips >= TRIPS_TO_CONVERGE * state.n_lanes) & np.isfinite(se)

    rough = state.updated_histogram().log_density[: variables.n_energy_cells]
    unseen = np.where(rough == -np.inf, walk.tuning.rarest, rough)
    bound = state.known.lower_bounds(len(rough), walk.model)
    rough = np.where(walk.proven, np.maximum(unseen, bound), rough)
    log_probability = np.where(
        has_error, np.where(steady, own.log_probability, other.log_probability), rough
    )
    has_error &= log_probability >= bound - ERRORS_BELOW_BOUND * se
    log_probability = np.where(has_error, log_probability, rough)
    shift = log_sum(log_probability)
    log_probability = np.maximum(
        log_probability - shift, np.where(walk.proven & ~has_error, bound, -np.inf)
    )
    doubt = np.exp(log_probability[~has_error]).sum() + abs(shift)
    se = np.where(has_error, np.hypot(se, doubt), np.inf)

    cells = log_probability.reshape(shape)
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(np.exp(cells - log_sum(cells, axis=1)[:, None]))
    missing = np.sum(weights * ~has_error.reshape(shape), axis=1)
    by_level = np.sum(weights * np.where(has_error, se, 1).reshape(shape), axis=1)
    by_level[missing > MOST_WITHOUT_ERROR] = np.inf

    deviations = None
    if own.deviations is not None and other.deviations is not None:
        # What the lanes' scatter leaves of each error is taken to be common to all levels.
        deviations = np.where(
            steady.reshape(shape).min(axis=1, keepdims=True), own.deviations, other.deviations
        )
        rest = np.where(np.isinf(by_level), 0, by_level) ** 2 - np.sum(deviations**2, axis=1)
        deviations = np.c_[deviations, np.sqrt(np.maximum(rest, 0))].astype(np.float32)
    return replace(
        own,
        log_probability=log_probability,
        se=se,
        se_by_level=by_level,
        trips=trips,
        deviations=deviations,
        cell_deviations=None,
    )


def diagnose(walk: AdaptiveWalk, estimate: Estimate, judged: Array) -> list[Diagnostic]:
    """Say which levels fall short, and what this budget would do for."""
    state, name = walk.state, walk.model.levels.name

    def levels_with(cells: Array) -> Array:
        return cells.reshape(state.wanted.shape).max(axis=1)

    found = estimate.log_probability > -np.inf
    wanted, diagnostics = levels_with(state.wanted), list[Diagnostic]()
    if not (wanted & levels_with(found)).any():
        diagnostics.append(UnreachedRange(name(np.flatnonzero(levels_with(judged)))))
    unreached = levels_with(walk.proven & (estimate.trips == 0)) & np.isinf(estimate.se_by_level)
    unreached &= wanted
    allowed = walk.tolerance.allowed(estimate.log_probability)
    imprecise = levels_with(judged & (estimate.se > allowed)) & wanted | unreached
    if imprecise.any():
        worst = math.inf if unreached.any() else estimate.se[judged].max()
        diagnostics.append(ImpreciseLevels(name(np.flatnonzero(imprecise)), worst))
    if unreached.any():
        diagnostics.append(UnreachedLevels(name(np.flatnonzero(unreached))))
    if options := _affordable(walk, estimate, judged):
        diagnostics.append(AffordableRequest(options))
    depth = -estimate.log_probability[found & ~walk.proven | (estimate.trips > 0)].min(initial=0)
    if DEEP < depth < np.inf and np.isinf(estimate.se[judged]).any() and state.wanted.shape[1] == 1:
        diagnostics.append(DeepSpectrum(depth))
    return diagnostics


def _affordable(walk: AdaptiveWalk, estimate: Estimate, judged: Array) -> str:
    """Name the longest run of levels that are near ``tol`` even without all the walkers' time."""
    shape, levels = walk.state.wanted.shape, walk.model.levels
    given, allowed = walk.tolerance.tol, walk.tolerance.allowed(estimate.log_probability)
    worst = np.where(judged, estimate.se - (allowed - given), 0).reshape(shape).max(axis=1)
    found = np.flatnonzero(judged.reshape(shape).any(axis=1) & walk.state.wanted.any(axis=1))
    for tol in (given, 0.1, 0.25, 0.5):
        poor = np.flatnonzero(worst[found] > tol)
        run = max(
            np.split(found, np.union1d(poor, poor + 1)), key=lambda r: np.sum(worst[r] <= tol)
        )
        if tol >= given and len(run) > 1:
            if len(run) == len(found):
                return "" if tol == given else f"tol={tol:g}"
            low, high = levels.middles[run[[0, -1]]]
            looser = "" if tol == given else f" with tol={tol:g}"
            return f"energy_range=({low:g}, {high:g}){looser}"
    return ""
