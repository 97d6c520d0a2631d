"""What a fit keeps of its walk, so that drawing states need not learn it again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk.sampling._flat.bias import design_bias
from dostk.sampling._flat.histogram import Histogram
from dostk.sampling._flat.state import AdaptiveState
from dostk.sampling._flat.tuning import Tuning
from dostk.sampling._lanes.variables import CollectiveVariables
from dostk.sampling._model import Model

MOST_KNOWN_BYTES = 2**18


@stored("Learned", "variables histogram states approximate round_length")
@dataclass(frozen=True, eq=False)
class Learned:
    variables: CollectiveVariables
    histogram: Histogram
    states: Array  # the rarest known ones
    approximate: bool
    round_length: int  # 0 if the bias was never frozen

    @classmethod
    def of(cls, model: Model, state: AdaptiveState) -> Self | None:
        """Draws have no second axis, so they cannot use what was learned with one."""
        if state.variables.n_values > 1:
            return None
        histogram, known = state.updated_histogram(), state.known
        rarest = np.argsort(histogram.log_density[known.cells], kind="stable")
        states = known.states[rarest[: MOST_KNOWN_BYTES // model.state_bytes]]
        length = state.round_length * (state.phase == "measuring")
        return cls(state.variables, histogram, states, state.approximate, length)

    def hand_to(self, state: AdaptiveState, model: Model, tuning: Tuning) -> None:
        """Let a fresh state of the same variables go on from here."""
        state.histogram, state.approximate = self.histogram, state.approximate and self.approximate
        state.bias = design_bias(self.histogram, model, tuning, state.wanted)
        state.learn_of(model, self.states)
        if self.round_length:
            state.phase, state.round_length = "measuring", self.round_length
            state.next_review = 2 * self.round_length
