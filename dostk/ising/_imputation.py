"""Draws of the missing spins of rows, given those that were seen."""

import numpy as np
from scipy.special import logsumexp

from dostk._binary.modes import Mixture, have_forgotten
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import Array, row_batches
from dostk.ising._chains import Chains
from dostk.ising._model import Terms, log_weights

ROWS_FOR_MIXTURE = 1024
JUMPS_TO_FORGET, SWEEPS_TO_FORGET = 8, 10


class Imputations:
    """Two independent chains for each row. ``starts`` holds the first's rows and the second's."""

    def __init__(
        self, starts: list[Array], missing: Array, rng: np.random.Generator, threads: Threads
    ) -> None:
        self.missing, self.rng = missing, rng
        self.twins = [Chains(bits, rng, threads, clamped=~missing) for bits in starts]

    def bits(self) -> list[Array]:
        return [chains.bits()[: len(self.missing)] for chains in self.twins]

    def run(self, model: Terms, n_sweeps: int) -> None:
        for chains in self.twins:
            chains.run(model, n_sweeps)

    def forget(self, model: Terms) -> bool:
        """Run until the differences between twins are new, and say whether they came to be."""
        before = np.subtract(*self.bits(), dtype=np.float32)
        for _ in range(JUMPS_TO_FORGET):
            self.jump(model)
            self.run(model, SWEEPS_TO_FORGET)
            if have_forgotten(before, np.subtract(*self.bits(), dtype=np.float32)):
                return True
        return False

    def jump(self, model: Terms) -> None:
        """Offer each row new values from any mode, by a mixture that is fitted to the twins."""
        for own, chains in enumerate(self.twins):
            both = self.bits()
            shown = both[1 - own][self.rng.permutation(len(self.missing))[:ROWS_FOR_MIXTURE]]
            mixture, bits = Mixture.fit(shown, np.ones(len(shown)), self.rng), both[own]
            for rows in row_batches(len(bits), bits.shape[1] + len(mixture.logits)):
                old = bits[rows]
                new = mixture.redraw(old, self.missing[rows], self.rng)
                before, after = (
                    log_weights(model, each) - logsumexp(mixture.log_joint(each), axis=1)
                    for each in (old, new)
                )
                accepted = self.rng.standard_exponential(len(old)) > before - after
                old[accepted] = new[accepted]
            chains.set_bits(bits)
