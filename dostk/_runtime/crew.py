"""How many threads to put on work at which they wait for each other."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# The share of the time that may be lost on trying another number of threads.
TRIAL_SHARE = 0.02
# The weight that a shift's seconds keep after each later one.
MEMORY = 0.7


class Crew:
    """Uses all the threads it may, or a half, a quarter and so on while that is faster.

    On a busy machine, a thread that has lost its core holds up the others at every barrier.
    """

    def __init__(self, most: int) -> None:
        self.sizes = [most >> halvings for halvings in range(most.bit_length())]
        self.choice, self.n_trials, self.next_trial = 0, 0, 0.0
        self.units = self.seconds = 0.0  # recent ones, of the size chosen

    @contextmanager
    def shift(self, n_units: int) -> Iterator[int]:
        """Yield the number of threads for this much work, and time it."""
        index, start = self.choice, time.monotonic()
        others = [k for k in (index + 1, index - 1) if 0 <= k < len(self.sizes)]
        if others and self.units and start >= self.next_trial:
            index, self.n_trials = others[self.n_trials % len(others)], self.n_trials + 1
        yield self.sizes[index]
        now = time.monotonic()
        if index == self.choice:
            self.units = MEMORY * self.units + n_units
            self.seconds = MEMORY * self.seconds + now - start
            return
        lost = now - start - n_units * self.seconds / self.units
        self.next_trial = now + abs(lost) / TRIAL_SHARE
        if lost < 0:
            # One lucky shift proves little, so more threads are soon put to the test again.
            self.next_trial = now if index < self.choice else self.next_trial
            self.choice, self.units, self.seconds = index, 0.0, 0.0
