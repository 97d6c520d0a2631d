"""What a fitted estimator of networks can do: vote, and draw networks. It sets no attribute."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.pipelines import final_step
from dostk.dos._ensemble import Ensemble
from dostk.dos._input import read_rows
from dostk.networks._sign.data import SignData

FITTED = "dos_ coefs_ classes_ converged_ n_steps_ n_round_trips_ resumed_from_step_ _data _voters"


class BaseDoS(ClassifierMixin, BaseEstimator, ABC):
    classes_: Array
    _data: SignData
    _voters: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # ±1 weights and no biases fit few data sets well
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dos_")

    @abstractmethod
    def _ensemble(self) -> Ensemble: ...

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
        rows = read_rows(self, X)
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
        check_is_fitted(self)
        networks = self._ensemble().draw(energy, n, random_state)
        return [self._data.network.to_coefs(weights) for weights in networks]


def open_ensemble(model: Any) -> tuple[BaseDoS, Ensemble]:
    """Return a fitted estimator, alone or at the end of a pipeline, and the networks it counted."""
    kind: Any = BaseDoS
    step: BaseDoS = final_step(model, kind, "WangLandauDoS, JointWangLandauDoS or ExactDoS")
    return step, step._ensemble()
