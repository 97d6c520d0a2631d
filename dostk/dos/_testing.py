"""The networks of each level, drawn and ready to be tried on test rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._torch.records import IGNORED
from dostk._validation.checks import check_real, index_labels
from dostk.dos._base import BaseDoS
from dostk.dos._input import read_rows
from dostk.dos._modules import using_torch
from dostk.dos._torch import TorchDoS
from dostk.sampling._budget import Budget

RAREST_PLAIN = -10.0  # a level above the bulk can be reached by plain draws alone


class Asked(NamedTuple):
    n_networks: int
    energies: ArrayLike | None
    random_state: RandomState
    budget: Budget


class Level(NamedTuple):
    number: int
    origins: Array  # networks of different origins are independent
    rough: bool
    # Gives the errors of each network that a mask picks, and their votes by row and class.
    evaluate: Callable[[Array], tuple[Array, Array]]


def of_network(model: BaseDoS, X: Any, y: Any, asked: Asked) -> tuple[Array, Iterator[Level]]:
    """Return the numbers of the test rows' classes, and the levels."""
    real, targets, data = read_rows(model, X), column_or_1d(y), model._data
    check_consistent_length(real, targets)
    rows, labels = data.to_rows(real), index_labels("y_test", targets, model.classes_)
    ensemble = model._ensemble(asked.random_state, asked.budget)
    drawn = ensemble.from_each(asked.n_networks, asked.energies, data.architecture.pack)

    def level(number: int) -> Level:
        packed = drawn.states[here := drawn.bins == number]
        return Level(
            number,
            drawn.origins[here],
            drawn.rough,
            lambda part: data.evaluate(rows, data.architecture.unpack(packed[part]), labels),
        )

    return labels, map(level, np.unique(drawn.bins))


def of_module(model: TorchDoS, X: Any, y: Any, asked: Asked) -> tuple[Array, Iterator[Level]]:
    """Return the same for a torch module. Each token counts as a row."""
    (rows, targets), dos = model._new_rows(X, y), model.dos_
    if targets is None or not hasattr(model, "classes_"):
        raise ValueError("Test errors need y_test, and a TorchDoS with errors or the log loss.")
    counted = (targets.ravel() != IGNORED) | (targets.ndim == 1)
    labels = index_labels("y_test", targets.ravel()[counted], model.classes_)
    rng = drawing_generator(asked.random_state, model.random_state, "networks")
    reached = (dos.energies < dos.energies[np.nanargmax(dos.entropy)]) | (
        dos.entropy > RAREST_PLAIN
    )
    usual = dos.energies[reached & np.isfinite(dos.entropy + dos.entropy_se)]
    energies = usual if asked.energies is None else np.ravel(asked.energies)
    numbers = {model._bin_of(check_real("energy", each))[0] for each in energies.tolist()}

    def levels() -> Iterator[Level]:
        from dostk._torch.networks import outputs_of

        with using_torch(model):
            problem, module = model._problem(
                model.module if model._sampled.module is None else None
            )
            for number in sorted(numbers):
                drawn = model._draw(
                    problem, dos.energies[number], asked.n_networks, asked.budget, rng
                )
                outputs = outputs_of(problem, module, drawn.states, rows, True)
                said = np.array([each.argmax(axis=-1).ravel()[counted] for each in outputs])

                def evaluate(part: Array, said: Array = said) -> tuple[Array, Array]:
                    votes = said[part, :, None] == np.arange(len(model.classes_))
                    return np.sum(said[part] != labels, axis=1), votes.sum(axis=0)

                yield Level(number, drawn.origins, drawn.rough, evaluate)

    return labels, levels()
