"""A network and its rows as the user gave them, and their way into the kernels' integers."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from dostk._simd.arrays import Array
from dostk._validation.checks import check_real, index_labels
from dostk.networks._architecture import Architecture
from dostk.networks._data import Data
from dostk.networks._exactness import probe, warn_of_coarse_weights

ClassWeight = Mapping[Hashable, float] | str | None


class Problem(NamedTuple):
    architecture: Architecture
    rows: Array
    labels: Array  # class indices
    classes: Array
    loss: str
    sample_weight: Array
    class_weight: ClassWeight

    def data(
        self, held_out: Array | None = None, reference: Array | None = None, fastest: bool = False
    ) -> Data:
        """Return the fastest encoding that keeps the rows' digits, or warn that none does.

        With ``fastest``, no other than the first is tried.
        """
        tried = []
        for data, rows in self.encodings(held_out, reference):
            tried.append((data, probe(self.architecture, *data.compared_with(rows))))
            if fastest or not len(tried[-1][1].rows):
                break
        data, misjudged = min(tried[::-1], key=lambda pair: len(pair[1].rows))
        misjudged.warn()
        if not self.architecture.values:
            warn_of_coarse_weights(data.compared_with(self.rows)[0])
        return data

    def encodings(
        self, held_out: Array | None = None, reference: Array | None = None
    ) -> Iterator[tuple[Data, Array]]:
        """Yield the data, fastest first, with the rows that it was made from.

        Held-out rows come last, or are dropped for a reference.
        """
        order: slice | Array = slice(None)
        n_train = len(self.rows)
        if held_out is not None:
            n_train = int(np.count_nonzero(~held_out))
            kept = n_train if reference is not None else None
            order = np.argsort(held_out, kind="stable")[:kept]
        rows, labels = self.rows[order], self.labels[order]
        given = self.sample_weight[order][:n_train]
        weights = row_weights(labels[:n_train], self.classes, given, self.class_weight)
        real = Data(self.architecture, rows, labels, n_train, reference, self.loss, weights)
        if self.architecture.is_plain and real.quantity == "errors":
            yield real.encoded(for_signs=True), rows
        yield real.encoded(for_signs=False), rows


def row_weights(labels: Array, classes: Array, weights: Array, given: ClassWeight) -> Array | None:
    """Multiply the rows' weights by ``given``, a class_weight. None means that all are 1."""
    by_class = np.ones(len(classes))
    if isinstance(given, dict):
        named = index_labels("class_weight", np.array(list(given), object), classes)
        by_class[named] = [check_real("Each class_weight", w, 0) for w in given.values()]
    elif isinstance(given, str) and given == "balanced":
        present = np.unique(labels[weights > 0])
        by_class[present] = compute_class_weight(
            given, classes=present, y=labels[weights > 0], sample_weight=weights[weights > 0]
        )
    elif given is not None:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {given!r}.")
    weights = weights * by_class[labels]
    if not weights.any():
        raise ValueError("Every training row has a weight of zero.")
    return None if np.all(weights == 1) else weights
