"""Chains with weights, and how they advance: move, weigh, and resample within each population.

Each chain's log weight falls by the work done on it. The mean weight of a population then
estimates Z(beta) without bias, however far its chains lag behind equilibrium.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dostk._density.log_arrays import log_sum
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import resample
from dostk.sampling._annealing.path import Mover, Path, Trace

# A population is resampled when its effective size falls below this fraction of its chains.
LEAST_EFFECTIVE = 0.7


@stored("AnnealedGroup", "states streams log_weights seed")
@dataclass(eq=False)
class Group:
    """The chains of one task: whole populations, one after the other."""

    states: Array
    streams: Array
    log_weights: Array
    seed: int

    @classmethod
    def start(cls, path: Path, rng: np.random.Generator) -> Self:
        log_weights = np.full(path.group_size, -path.start_cost)
        return cls(path.draw(rng), path.start_streams(rng), log_weights, int(rng.integers(2**62)))


class Stage(NamedTuple):
    """Rungs that are made in one call, and tallied together."""

    first_rung: int
    betas: Array  # before the first rung, and after each
    look: bool  # whether the states at its end are wanted


class Record(NamedTuple):
    trace: Trace
    log_weights: Array  # after each rung
    states: Array | None  # as the path holds them


def advance(
    paths: list[Path], name: str, group: Group, stages: list[Stage], mover: Mover | None = None
) -> tuple[Group, list[Record]]:
    """The unit of parallel work, on the path of this name. A caller may keep the group's mover."""
    path = next(each for each in paths if each.name == name)
    if mover is None:
        group = copy.deepcopy(group)  # a cluster may run a task twice, or lend read-only arrays
        mover = path.mover(group.states)
    records = []
    for stage in stages:
        trace = mover.move(group.streams, stage.first_rung, stage.betas)
        log_weights = group.log_weights - trace.work.cumsum(axis=0)
        states = group.states.copy() if stage.look else None
        records.append(Record(trace, log_weights, states))
        group.log_weights = log_weights[-1].copy()
        if path.population_size > 1 and _resample(path, group, stage.first_rung):
            mover.reload()
    return group, records


def _resample(path: Path, group: Group, turn: int) -> bool:
    """Replace light chains by copies of heavy ones. Say whether any population needed that."""
    log_weights = group.log_weights.reshape(-1, size := path.population_size)
    tops = log_weights.max(axis=1)
    weights = np.exp(log_weights - tops[:, None])
    totals = weights.sum(axis=1)
    uneven = np.flatnonzero(totals**2 < LEAST_EFFECTIVE * size * (weights**2).sum(axis=1))
    if not len(uneven):
        return False
    rng = np.random.default_rng([group.seed, turn])
    for k in uneven.tolist():
        path.inherit(group.states, k, resample(weights[k] / totals[k], size, rng))
        log_weights[k] = tops[k] + np.log(totals[k] / size)
    return True


def by_population(log_weights: Array, size: int) -> Array:
    """Return each population's estimate of ln Z, from its chains along the last axis."""
    return log_sum(log_weights.reshape(*log_weights.shape[:-1], -1, size), axis=-1) - np.log(size)


def capped_logs(by_population: Array) -> Array:
    return np.minimum(by_population, np.sort(by_population)[len(by_population) // 2])


def capped(record: Record, size: int) -> Record:
    """Let no population weigh more than the median one. Far apart, only one would count."""
    means = by_population(record.log_weights[0], size)
    surplus = means - capped_logs(means)
    return record._replace(log_weights=record.log_weights - surplus.repeat(size))


def side_by_side(records: list[Record]) -> Record:
    """Join the groups' records of one stage."""

    def join(arrays: tuple[Array | None, ...], axis: int) -> Array | None:
        return None if arrays[0] is None else np.concatenate(arrays, axis)  # type: ignore[arg-type]

    traces, log_weights, states = zip(*records, strict=True)
    *by_rung, outliers, scores, seen = zip(*traces, strict=True)
    rest = join(outliers, 0), join(scores, 0), sum(seen, ())
    trace = Trace._make([*(join(each, 1) for each in by_rung), *rest])
    return Record(trace, np.concatenate(log_weights, 1), join(states, -1))
