"""From a user's module, rows and loss to a problem, by trying them on a few rows and states."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dostk._simd.arrays import Array
from dostk._torch import modules, targets
from dostk._torch.priors import read_prior
from dostk._torch.problem import Chunk, Problem, unwrap
from dostk._torch.records import IGNORED, Inputs, Task, arrays_of, map_arrays
from dostk._torch.running import describe, to_array

N_PROBES, N_PROBE_ROWS = 4, 6
MOST_BLUR = 0.01  # of beta times the loss in single precision, in nats
MOST_DOUBLED = 10**7  # a module with more parameters is not tried in double precision
# A backward pass holds this many times what the forward pass saves for it.
BACKWARD_FACTOR = 4
# By the kind of device: the numbers in a chunk of rows, and in a batch of states, beyond which it
# is no faster; and the most states of a batch.
CHUNK_NUMBERS = {"cpu": 2**24, "other": 2**28}
BATCH_NUMBERS, MOST_BATCH = {"cpu": 2**21, "other": 2**27}, {"cpu": 1024, "other": 2**14}
LEAST_BATCH = 8
DROPPING = re.compile(r"dropout\w*\[0\.0*[1-9]\d*, True")


class Asked(NamedTuple):
    """The estimator's parameters that shape a problem."""

    loss: Any
    prior: object
    local: bool
    parameters: object
    batch_size: int | None
    beta: float  # the largest
    device: torch.device
    max_memory: int
    n_arrays: int  # as long as a state, which the sampler holds at once


class Reading(NamedTuple):
    problem: Problem
    classes: Array | None
    size: int  # the numbers that one chain's gradient goes through, as a measure of its time
    most_threads: int  # that fit in the memory
    operations: list[str]  # of a plain call

    def key(self) -> list[object]:
        """Return what stands for the module, the loss, the prior and the rows in a checkpoint."""
        problem, task = self.problem, self.problem.task
        state, first = problem.noise(0, problem.n_sites), problem.chunks[0]
        if task.batched:
            # The argument's name is in the traced code, and so in the names of checkpoints.
            return describe(
                lambda each: problem.loss_of(problem.swapped_outputs(each), first), state
            )
        held = [each.to_dense().cpu() for each in problem.module.state_dict().values()]
        arrays = [
            each.numpy() for each in (*held, *(v.cpu() for v in problem.parameters(state).values()))
        ]
        arrays += [*arrays_of(task.X).values(), task.y, problem.energies(state[None])]
        return [*arrays, self.operations, task.chunk_size]


def check_device(device: Any) -> torch.device:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"device={device!r} cannot be used here: {cause}") from error
    return torch.device(device)


def read(original: nn.Module, module: nn.Module, X: Inputs, y: Array, asked: Asked) -> Reading:
    """``module`` is a copy of the ``original``. Their own errors reach the user as they are."""
    few, every = _few_rows(X, y), np.arange(max(map(len, arrays_of(X).values())))
    if len(few) < len(every):
        with suppress(RuntimeError, IndexError, AssertionError):
            return _read(original, module, X, y, asked, few)
    return _read(original, module, X, y, asked, every)  # a graph network, say, takes all or none


def _read(
    original: nn.Module, module: nn.Module, X: Inputs, y: Array, asked: Asked, few: Array
) -> Reading:
    function, name = (asked.loss, "loss") if callable(asked.loss) else (None, asked.loss)
    masks = modules.select(module, asked.parameters)
    double = any(each.dtype == torch.float64 for each in module.parameters())
    width = 4 + 4 * double
    prior = read_prior(
        module, asked.prior, asked.local, masks, asked.max_memory // (width * asked.n_arrays)
    )
    if not asked.local:
        modules.refuse_spectral_norms(module, prior.names)

    def problem_of(task: Task, rows: Array | slice = slice(None)) -> Problem:
        X, y = map_arrays(lambda each: each[rows], task.X), task.y[rows] if task.y.size else task.y
        return Problem(replace(task, X=X, y=y), module, function, asked.device)

    watch = modules.Watch(original)
    labels = targets.as_numbers(y, name) if name == "module" else np.zeros(0)
    task = Task(prior, X, labels, name, double, 2**62, np.ones(1))
    task, outputs = _first_call(task, problem_of, few, watch, asked.local)
    labels, classes = targets.read_targets(task, y, outputs, function, len(few))
    task = replace(task, y=labels)
    if name in targets.CLASSIFYING:
        task = replace(task, squashed=modules.ends_in_probabilities(unwrap(outputs)))

    small = problem_of(task, few)
    states, energies = _probe(small, watch)
    n_parameters = sum(each.numel() for each in module.parameters())
    if name != "errors" and not double and n_parameters <= MOST_DOUBLED:
        task = replace(task, double=_needs_double(small, states, energies, asked.beta))
    kind, n_rows = "cpu" if asked.device.type == "cpu" else "other", task.n_rows
    per_row, width = _count_saved(small, states[0]) / len(few), 4 + 4 * task.double
    room = asked.max_memory // width - asked.n_arrays * small.n_sites
    fitting = max(int(min(CHUNK_NUMBERS[kind], room / 3 / BACKWARD_FACTOR) / per_row), 1)
    if (chunk_size := asked.batch_size or fitting) < n_rows:
        with suppress(RuntimeError, IndexError, AssertionError):
            task = _in_chunks(task, small, states, energies, few, chunk_size)

    problem = problem_of(task)
    n_saved = math.ceil(per_row * min(task.chunk_size, n_rows))
    each = BACKWARD_FACTOR * n_saved + 4 * problem.n_sites
    if each > room:
        rigid = chunk_size < n_rows <= task.chunk_size
        whole = " The loss is no mean over rows, so they cannot be split." * rigid
        raise ValueError(
            f"The chains need at least {asked.max_memory + (each - room) * width:,} bytes, and "
            f"max_memory is {asked.max_memory:,}.{whole} Raise it, or lower batch_size."
        )
    useful = np.clip(
        BATCH_NUMBERS[kind] // (n_saved + problem.n_sites), LEAST_BATCH, MOST_BATCH[kind]
    )
    problem.batch = 2 ** int(math.log2(min(useful, room // each)))
    size = (
        int(per_row * n_rows) + problem.n_sites + sum(a.size for a in arrays_of(X).values()) // 50
    )
    if len(problem.chunks) == 1 and size * LEAST_BATCH <= BATCH_NUMBERS[kind]:
        problem.task = replace(task, batched=_batches_alike(problem, states.to(problem.dtype)))
    n_states = problem.batch if problem.task.batched else 1
    return Reading(problem, classes, size, room // each // n_states, watch.operations)


def _few_rows(X: Inputs, y: Array) -> Array:
    """Return rows whose labels differ as much as may be, in their classes and their padding."""
    n_rows = max(map(len, arrays_of(X).values()))
    flat = y.reshape(n_rows, -1) if y.size else np.zeros((n_rows, 1))
    order = np.lexsort([flat[:, 0], np.sum(flat == IGNORED, axis=1)])
    return order[np.unique(np.linspace(0, n_rows - 1, N_PROBE_ROWS).astype(int))]


def _first_call(
    task: Task, problem_of: Any, few: Array, watch: modules.Watch, local: bool
) -> tuple[Task, Any]:
    """Return the task with the rows as the module takes them, and the outputs of a few.

    Whole numbers may be tokens or measurements, so a single array is tried as both.
    """
    X, kinds, failures = task.X, [task.X], []
    if isinstance(X, np.ndarray):
        real = X if X.dtype.kind == "f" else X.astype(np.float64 if task.double else np.float32)
        whole = np.abs(real).max() < 2**53 and np.all(real % 1 == 0)
        kinds = [real, *([X.astype(np.int64)] if whole else [])]
        layers = problem_of(task, few).module.modules()
        if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in layers):
            kinds.reverse()
    for rows in kinds:
        small, outputs = problem_of(task := replace(task, X=rows), few), list[Any]()
        small.load(small.parameters(small.noise(0, small.n_sites)))

        def call(small: Problem = small, outputs: list[Any] = outputs) -> None:
            module = small.own
            with watch, torch.enable_grad():
                outputs.append(small.call(module, small.chunks[0]))

        try:
            norms = modules.norm_inputs(small.own, call)
        except (RuntimeError, IndexError) as error:
            failures.append(error)
            continue
        # Stored statistics hold only near the parameters that they were gathered with.
        fresh = [name for name, given in norms.items() if given.requires_grad and not local]
        return replace(task, fresh_norms=fresh), outputs[0]
    raise failures[0]


def _probe(problem: Problem, watch: modules.Watch) -> tuple[Tensor, Array]:
    """Return states and their energies. Calls must be repeatable, and have a gradient."""
    states, (chunk,) = problem.noise(0, N_PROBES, problem.n_sites), problem.chunks
    values, energies, watch.operations = [], [], []
    problem.load(problem.parameters(states[0]))  # the copy is made before the watch begins

    def steer(outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        if problem.function is not None:
            with watch:
                targets.check_scalar(problem, outputs, chunk)
        energies.append((loss := problem.loss_of(outputs, chunk)).item())
        values.append(unwrap(outputs) if problem.task.loss == "errors" else loss)
        return (values[-1] * problem.noise(1, *values[-1].shape)).sum(), loss[None]

    with torch.random.fork_rng([problem.device] * (problem.device.type == "cuda")):
        with watch:
            problem.outputs(states[0], chunk)
        slopes = [problem.plain_force(steer, state, state)[0] for state in (*states, states[0])]
    problem.check_finite(np.array(energies))
    drops = any(map(DROPPING.match, watch.operations))  # which may spare so few values
    before = problem.chunks_of(problem.task.X, problem.y, problem.n_rows)[0]
    if not all(map(torch.equal, arrays_of(chunk.X).values(), arrays_of(before.X).values())):
        raise ValueError("The module changes its input in place. Let it work on a clone.")
    if drops or not torch.allclose(values[0], values[-1], 1e-6, 0):
        raise ValueError(
            "The module or the loss is random even in evaluation mode: the same parameters give "
            "other values each time. Switch off dropout and noise when self.training is False."
        )
    finite = [
        each for each in values if each.isfinite().all() and each.abs().max() < targets.FORBIDDEN
    ]
    if not any(each.any() for each in slopes) and not all(
        torch.equal(v, finite[0]) for v in finite
    ):
        raise ValueError(
            "The module, with its loss, cannot be differentiated: the gradient is 0, though the "
            "value changes. Look for detach(), no_grad, argmax, signs or rounding."
        )
    return states, np.array(energies[:-1])


def _needs_double(problem: Problem, states: Tensor, energies: Array, beta: float) -> bool:
    """Say whether single precision would blur the weights, and double can be had."""
    try:
        wider = Problem(
            replace(problem.task, double=True), problem.module, problem.function, problem.device
        )
        exact = wider.energies(states.double())
    except (RuntimeError, TypeError):  # the module or the device insists on single precision
        return False
    allowed = np.maximum(exact, energies) < targets.FORBIDDEN
    return bool(beta * np.abs(exact[allowed] - energies[allowed]).max(initial=0) > MOST_BLUR)


def _count_saved(problem: Problem, state: Tensor) -> int:
    """Return the numbers that autograd keeps of one chain, beside what all chains share."""
    (chunk,), module = problem.chunks, problem.load(problem.parameters(state))
    shared = *arrays_of(chunk.X).values(), chunk.y, *module.state_dict().values()
    sizes = {t.untyped_storage().data_ptr(): (0, t) for t in shared if t.layout == torch.strided}

    def note(saved: Tensor) -> Tensor:
        if saved.layout == torch.strided:
            size = saved.numel() * saved.element_size() // state.element_size()
            sizes.setdefault(saved.untyped_storage().data_ptr(), (size, saved))
        return saved

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        problem.loss_of(outputs := problem.call(module, chunk), chunk)
    return (
        sum(size for size, _ in sizes.values()) + 2 * getattr(unwrap(outputs), "numel", int)() + 1
    )


def _in_chunks(
    task: Task, small: Problem, states: Tensor, energies: Array, few: Array, size: int
) -> Task:
    """Split the rows, if with some weights their losses add up alike however they are split."""
    if task.fresh_norms:
        return task

    def shares(weights: Array | None, rows: Array, size: int) -> Array:
        starts = np.arange(0, len(rows), size)
        if weights is None:
            return np.ones(len(starts))
        return np.add.reduceat(weights[rows], starts) / max(weights[rows].sum(), 1e-300)

    def totals(weights: Array | None, rows: Array, size: int, probes: Tensor) -> list[float]:
        X, y = map_arrays(lambda each: each[rows], task.X), task.y[rows] if task.y.size else task.y
        chunks = small.chunks_of(X, small.tensor(y), size, shares(weights, rows, size))
        return [sum(small.loss_of(small.outputs(z, c), c).item() for c in chunks) for z in probes]

    every = np.arange(task.n_rows)
    mixed = np.random.default_rng(0).permutation(every)
    for weights in targets.ways_to_weigh(task, small.function):
        parted = [totals(weights, few, n, states) for n in (len(few) // 2, len(few) - 1) if n]
        if task.loss != "errors" and not np.allclose(parted, energies, 1e-4, 1e-6):
            continue
        if task.loss in ("loss", "module"):
            # A few rows may have no loss, or lack a class that weighs more.
            again = totals(weights, mixed, max(size * 2 // 3, 2), states[:1])
            if not np.allclose(totals(weights, every, size, states[:1]), again, 1e-4, 0):
                continue
        return replace(task, chunk_size=size, shares=shares(weights, every, size))
    return task


def _batches_alike(problem: Problem, states: Tensor) -> bool:
    """Say whether ``vmap`` runs, and gives the values and gradients of the plain call."""

    def steer(outputs: Any, chunk: Chunk, knobs: Tensor) -> tuple[Tensor, Tensor]:
        by_errors = problem.task.loss == "errors"
        value = unwrap(outputs).sin().sum() if by_errors else problem.loss_of(outputs, chunk)
        return value, value[None]

    plain = [problem.plain_force(steer, state, state)[:2] for state in states]
    try:
        slopes, values = problem.batched_force(steer, states)
    except (RuntimeError, TypeError, NotImplementedError):
        return False
    pairs = zip(map(torch.stack, zip(*plain, strict=True)), (slopes, values), strict=True)
    both = [[to_array(each.nan_to_num(0, 0, 0)) for each in pair] for pair in pairs]
    return all(np.abs(ours - theirs).max() <= 1e-3 * np.abs(ours).max() for ours, theirs in both)
