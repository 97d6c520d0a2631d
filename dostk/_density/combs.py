"""Energies that come in evenly spaced clusters, like the teeth of a comb.

Terms with nearly commensurate sizes, such as 2 and 1.965, give these.
"""

import math

import numpy as np

from dostk._simd.arrays import Array

# Teeth are looked for down to this many in a width. This Fourier amplitude is sharp enough.
MOST_TEETH, LEAST_AMPLITUDE = 8, 0.25
MOST_ENERGIES, OVERSAMPLING = 2**20, 16


def find_comb(typical: Array, usual: float) -> tuple[float, float] | None:
    """Return one tooth and the spacing, if ``typical`` energies have any at the ``usual`` width."""
    cell, spread = usual / MOST_TEETH / 4, typical.std()
    if not spread > usual:
        return None
    counts = np.bincount(((typical - typical.min()) / cell).astype(np.intp)[:MOST_ENERGIES])
    waves = np.fft.rfft(counts, size := OVERSAMPLING * len(counts)) / counts.sum()
    frequencies = np.fft.rfftfreq(size, cell)
    # Longer waves are the shape of the curve itself.
    amplitudes = np.abs(waves) - np.minimum.accumulate(np.abs(waves))  # a sharp edge only decays
    amplitudes *= (frequencies * spread > 0.7) & (frequencies * usual < MOST_TEETH)
    if amplitudes.max() < max(LEAST_AMPLITUDE, 5 / math.sqrt(len(typical))):
        return None
    # Of harmonics that are about as strong, the lowest is the spacing itself.
    peak = int(np.argmax(amplitudes > 0.8 * amplitudes.max()))
    peak += int(np.argmax(np.diff(amplitudes[peak:], append=0) < 0))
    spacing = 1 / frequencies[peak]
    tooth = typical.min() + cell / 2 - np.angle(waves[peak]) / (2 * np.pi) * spacing
    return tooth, spacing
