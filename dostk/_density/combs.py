"""Energies that come in evenly spaced clusters, like the teeth of a comb.

Terms with nearly commensurate sizes, such as 2 and 1.965, give these. Bins of any other width than
a multiple of the spacing would hold more and fewer teeth in turn, and show false notches.
"""

import math

import numpy as np

from dostk._density.binning import LEAST_AUTO_BINS
from dostk._simd.arrays import Array

# Teeth are looked for down to this many in a bin, and are sharp enough from this Fourier amplitude.
MOST_TEETH, LEAST_AMPLITUDE = 8, 0.25
MOST_ENERGIES, OVERSAMPLING = 2**20, 16


def edges_between_teeth(typical: Array, seen: Array, n_bins: int) -> Array | None:
    """Return even edges over the energies ``seen``, or None if ``typical`` ones show no teeth."""
    low, high = min(seen.min(), typical.min()), max(seen.max(), typical.max())
    usual, spread = (high - low) / max(n_bins, LEAST_AUTO_BINS), typical.std()
    cell = usual / MOST_TEETH / 4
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
    width, anchor = spacing * max(round(usual / spacing), 1), tooth + spacing / 2
    first, last = math.floor((low - anchor) / width), math.ceil((high - anchor) / width)
    return anchor + width * np.arange(first, max(last, first + 1) + 1)
