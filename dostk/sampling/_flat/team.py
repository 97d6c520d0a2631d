"""Advancing blocks of walkers side by side, on threads or on a cluster."""

import copy

from dostk._runtime.parallel import Workers
from dostk.sampling._flat.windows import walk_in_windows
from dostk.sampling._lanes.block import Block, Tables
from dostk.sampling._model import Model, Walkers


def advance(
    model: Model, block: Block, tables: Tables, first: int, count: int, kept: Walkers | None = None
) -> Block:
    """Make ``count`` partial sweeps, from number ``first`` on: the unit of parallel work.

    For a block with one window, a caller may keep the kernel's walkers, to save setting them up.
    """
    if kept is None:
        model = model.steering_by(tables.variables)
        block = copy.deepcopy(block)  # a cluster may run a task twice, or lend read-only arrays
    if len(block.states) > 1:
        walk_in_windows(model, block, tables, first, count)
    else:
        walkers = kept or model.walkers(block.states[0], tables.approximate)
        block.walk(model, walkers, tables, 0, first, count)
    return block


class Team:
    def __init__(self, model: Model, workers: Workers) -> None:
        self.model, self.workers = model, workers
        self._walkers: dict[bool, list[Walkers | None]] = {}

    def advance(self, blocks: list[Block], tables: Tables, first: int, count: int) -> list[Block]:
        approximate = tables.approximate
        if approximate not in self._walkers:
            keep = len(blocks[0].states) == 1 and not self.workers.remote
            walkers = self.workers.map(
                lambda b: self.model.walkers(b.states[0], approximate) if keep else None, blocks
            )
            self._walkers = {approximate: walkers}
        pairs = zip(blocks, self._walkers[approximate], strict=True)
        return self.workers.run(advance, [(b, tables, first, count, kept) for b, kept in pairs])
