"""What the estimators share: input checks, the vote, and drawing networks."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._core.checks import check_int, check_limit, check_sizes, name_runs
from dostk._core.pipelines import final_step
from dostk._core.simd import Array
from dostk._core.streams import RandomState, drawing_generator
from dostk.dos._network import Network, to_integers
from dostk.dos._problem import Dataset, check_size
from dostk.dos._result import DensityOfStates

FLOATS = [np.float64, np.float32]
MAX_DRAWN_WEIGHTS = 10**9


class BaseDoS(ClassifierMixin, BaseEstimator, ABC):
    hidden_layer_sizes: Any
    random_state: RandomState
    classes_: Array
    _data: Dataset
    _voters: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # ±1 weights and no biases fit few data sets well
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dos_")

    def _read(self, X: ArrayLike, y: ArrayLike) -> tuple[Network, Array, Array, Array]:
        """Return the network, the rows, their class indices and the classes."""
        hidden = check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
        rows, targets = validate_data(self, X, y, dtype=FLOATS)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}; at least two are needed."
            )
        network = Network.of(rows.shape[1], hidden, len(classes))
        check_size(network, len(rows))
        return network, rows, labels, classes

    def _keep(self, data: Dataset, classes: Array, voters: Array) -> None:
        self._data, self.classes_, self._voters = data, classes, voters
        self.coefs_ = data.network.to_coefs(voters[0])

    def _integer_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return to_integers(validate_data(self, X, dtype=FLOATS, reset=False))[0]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the share of votes for each class among networks of the lowest level found.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The votes of 63 networks that ``fit`` drew, in the order of ``classes_``.
        """
        rows = self._integer_rows(X)
        return self._data.network.evaluate(rows, self._voters)[1] / len(self._voters)

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the most votes; see :meth:`predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def sample_networks(
        self, energy: int, n: int = 1, *, random_state: RandomState = None
    ) -> list[list[Array]]:
        """Draw networks uniformly, with replacement, from those that make ``energy`` errors.

        Parameters
        ----------
        energy : int
            A level that the fit found.
        n : int, default=1
            How many to draw.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        list of lists of ndarray
            The networks, each like ``coefs_``.
        """
        networks = self._sample(energy, n, random_state)
        return [self._data.network.to_coefs(weights) for weights in networks]

    def _sample(self, energy: int, n: int, random_state: RandomState) -> Array:
        check_is_fitted(self)
        entropy = self._curve().entropy
        energy, n = check_int("energy", energy, 0, len(entropy) - 1), check_int("n", n)
        check_limit("weights to draw", n * self._data.network.n_weights, MAX_DRAWN_WEIGHTS)
        if not np.isfinite(entropy[energy]):
            found = np.flatnonzero(np.isfinite(entropy))
            raise ValueError(
                f"The fit found no network with {energy} errors. Its levels are: "
                f"{name_runs(found) if len(found) else 'none'}."
            )
        rng = drawing_generator(random_state, self.random_state, "networks")
        return self._draw_from_level(energy, n, rng)

    def _curve(self) -> DensityOfStates:
        """Return the entropy over training errors alone."""
        curve: DensityOfStates = self.dos_
        return curve

    @abstractmethod
    def _draw_from_level(self, energy: int, n: int, rng: np.random.Generator) -> Array:
        """Return ``n`` independent networks, of shape (n, n_weights)."""

    @abstractmethod
    def _draw_from_all_levels(self, n: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return about ``n`` networks per level: energies, bit-packed weights, and groups.

        Networks of different groups are independent.
        """


def final_dos_step(model: Any) -> BaseDoS:
    kind: Any = BaseDoS
    step: BaseDoS = final_step(model, kind, "WangLandauDoS, JointWangLandauDoS or ExactDoS")
    return step
