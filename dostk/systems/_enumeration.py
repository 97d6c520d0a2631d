"""The exact density of a small system, by listing all its states."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dostk._density.binning import Binning, Bins, Range
from dostk._density.density_of_states import DensityOfStates, with_spectrum
from dostk._density.observables import Observables
from dostk._density.thermodynamics import Spectrum
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk.sampling._ranges import lay_levels
from dostk.sampling._settings import Settings
from dostk.systems._base_model import SystemModel

MAX_STATES = 2**28
BATCH, BATCHES_AT_ONCE = 2**14, 8
# Lines narrow toward both ends of the spectrum, to this fraction of their distance from the end,
# and down to this fraction of the span. That keeps thermal averages to about nine digits.
LINE_WIDTH, FINEST = 1 / 2000, 1e-13
MOST_SAMPLED = 2**14


class Enumeration(NamedTuple):
    dos: DensityOfStates
    binning: Binning
    found: Array  # marks the levels of the occupied bins that were wanted
    extremes: Array
    observables: Observables | None


class _Lister:
    def __init__(self, model: SystemModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        if model.log_volume > math.log(MAX_STATES) + 1e-9:
            raise ValueError(
                f"schedule='exact' lists up to 2^{MAX_STATES.bit_length() - 1} states, and this "
                f"system has {model.n_states}^{model.n_sites}. Use schedule='adaptive'."
            )
        self.n_low = min(int(math.log(BATCH, model.n_states) + 1e-9), model.n_sites)
        self.first = model.numbered(np.arange(model.n_states**self.n_low))
        self.n_batches = model.n_states ** (model.n_sites - self.n_low)

    def batch(self, number: int) -> Array:
        states = self.first.copy()
        states[:, self.n_low :] = self.model.numbered(np.array([number]))[
            :, : states.shape[1] - self.n_low
        ]
        return states

    def map(self, read: Callable[[Array, Array], Any], note: str) -> Iterator[Any]:
        """Yield ``read(states, energies)`` for each batch, in order."""
        settings, n_threads = self.settings, 1 if self.model.holds_gil else BATCHES_AT_ONCE

        def one(number: int) -> Any:
            return read(states := self.batch(number), self.model.energy(states))

        with (
            Threads(settings.n_jobs, min(n_threads, self.n_batches)) as threads,
            Progress(settings.title, settings.verbose) as progress,
        ):
            for start in range(0, self.n_batches, BATCHES_AT_ONCE):
                if start and not settings.seconds_left:
                    raise ValueError(
                        "max_time ended before all states were listed, and a part of them tells "
                        "nothing. Raise it, or use schedule='adaptive'."
                    )
                yield from threads.map(one, range(self.n_batches)[start : start + BATCHES_AT_ONCE])
                progress.update((start + BATCHES_AT_ONCE) / self.n_batches, note)


def enumerate_system(
    model: SystemModel, bins: Bins, ends: Range, settings: Settings
) -> Enumeration:
    lister = _Lister(model, settings)
    extremes, seen, step = _survey(lister)
    result = _count(lister, extremes, seen, lay_levels(model, seen, step, bins, ends), ends)
    n_counted = np.asarray(result.dos.counts).sum()
    if result.dos.bin_edges is None and n_counted < model.n_states**model.n_sites:
        # Some energies lie off the grid that the sample suggested.
        return _count(lister, extremes, seen, lay_levels(model, seen, None, bins, ends), ends)
    return result


def _count(
    lister: _Lister, extremes: Array, seen: Array, binning: Binning, ends: Range
) -> Enumeration:
    model = lister.model
    low, span, observer = seen.min(), np.ptp(seen) or 1.0, model.observer
    n_lines = 2 * math.ceil(-math.log(FINEST) / LINE_WIDTH) + 3

    def tally(states: Array, energies: Array) -> tuple[Array, ...]:
        heights = np.clip((energies - low) / span, 0, 1)
        places = np.log((heights + FINEST) / (1 - heights + FINEST)) / LINE_WIDTH
        middles = np.rint(places)
        # Sums about a line's own middle lose no digits of its variance.
        offsets, lines = heights - _height(middles), middles.astype(np.intp) + n_lines // 2
        values = np.zeros((0, len(states))) if observer is None else observer.measure(states)
        rows = [np.ones(len(states)), offsets, offsets * offsets, *values, *(values * offsets)]
        return lines, np.array(rows), binning.bin_of(energies)

    sums = np.zeros((3 + 2 * len(observer.names if observer else ()), n_lines))
    counts = np.zeros(len(binning.energies) + 1, np.int64)  # the last is for those in no bin
    for lines, rows, places in lister.map(tally, "counting"):
        np.add.at(counts, places, 1)
        for table, row in zip(sums, rows, strict=True):
            np.add.at(table, lines, row)

    lines = np.flatnonzero(sums[0])
    offsets, squares, *means = sums[1:, lines] / sums[0, lines]
    variances = np.where(squares - offsets**2 > 1e-8 * squares + 1e-30, squares - offsets**2, 0)
    energies, none = low + span * (_height(lines - n_lines // 2) + offsets), np.zeros(len(lines))
    spectrum = Spectrum(energies, np.log(sums[0, lines]), none, none[:, None], span**2 * variances)
    observables = None
    if observer is not None:
        plain, tilted = np.split(np.array(means), 2)
        slopes = (tilted - plain * offsets) / np.where(variances, variances, np.inf) / span
        observables = Observables(observer.names, plain, slopes, 0 * plain[..., None], 0 * plain)
    dos, found = _density(model, binning, counts[:-1], ends)
    return Enumeration(with_spectrum(dos, spectrum), binning, found, extremes, observables)


def _height(lines: Array) -> Array:
    return (1 + 2 * FINEST) / (1 + np.exp(-LINE_WIDTH * lines)) - FINEST


def _survey(lister: _Lister) -> tuple[Array, Array, float | None]:
    """Return the lowest and the highest state, a sample of energies, and their grid's step."""
    model, each = lister.model, max(MOST_SAMPLED // lister.n_batches, 1)

    def read(states: Array, energies: Array) -> tuple[Array, Array, Array]:
        ends = [energies.argmin(), energies.argmax()]
        return states[ends], energies[ends], energies[:: len(energies) // each | 1]

    states, energies, samples = map(
        np.concatenate, zip(*lister.map(read, "finding the range"), strict=True)
    )
    seen = np.r_[energies, samples]
    return states[[energies.argmin(), energies.argmax()]], seen, model.grid_step(seen)


def _density(
    model: SystemModel, binning: Binning, counts: Array, ends: Range
) -> tuple[DensityOfStates, Array]:
    of_levels, wanted = binning.bin_of(binning.levels.middles), np.zeros(len(counts) + 1, bool)
    wanted[of_levels[binning.wanted(ends)]] = True
    first, last = np.flatnonzero(counts)[[0, -1]] if binning.trimmed else (0, len(counts) - 1)
    shown = slice(first, last + 1)
    with np.errstate(divide="ignore"):
        entropy = np.where(wanted[:-1], np.log(counts), np.nan)[shown]
    dos = DensityOfStates(
        entropy,
        np.where(np.isnan(entropy), np.nan, 0.0),
        model.n_sites,
        counts[shown],
        energies=binning.energies[shown],
        bin_edges=None if binning.edges is None else binning.edges[first : last + 2],
        log_volume=model.log_volume,
        quantity="energy",
    )
    return dos, (wanted & np.r_[counts > 0, False])[of_levels]


def draw_listed(
    model: SystemModel,
    binning: Binning,
    index: int,
    n: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Array:
    """Return states that are uniform in one bin. Each slot is a reservoir of those listed."""
    drawn, total = model.draw(rng, n), 0
    for states in _Lister(model, settings).map(
        lambda s, e: s[binning.bin_of(e) == index], "drawing"
    ):
        if len(states):
            total += len(states)
            slots = rng.choice(n, rng.binomial(n, len(states) / total), replace=False)
            drawn[slots] = states[rng.integers(len(states), size=len(slots))]
    return drawn
