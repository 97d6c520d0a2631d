"""What a fitted estimator of networks can do: vote, and draw networks."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.pipelines import final_step
from dostk.dos._counting import CountedLevels
from dostk.dos._ensemble import Ensemble
from dostk.dos._input import read_rows
from dostk.networks._data import Data
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Draws, Order
from dostk.sampling._run import Outcome

FITTED = (
    "dos_ coefs_ classes_ converged_ n_steps_ n_round_trips_ resumed_from_step_ "
    "min_log_probability_ _data _voters _levels _learned"
)


class BaseDoS(ClassifierMixin, BaseEstimator, ABC):
    classes_: Array
    _data: Data
    _voters: Array
    _levels: CountedLevels
    dos_: Any  # a DensityOfStates, or a joint one

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # ±1 weights and no biases fit few data sets well
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dos_")

    @abstractmethod
    def _draw(self, order: Order, budget: Budget, rng: np.random.Generator) -> Draws: ...

    def _ensemble(self, random_state: RandomState, budget: Budget) -> Ensemble:
        rng, levels = drawing_generator(random_state, self.random_state, "networks"), self._levels
        log_weights = np.zeros(levels.binning.levels.count)
        if levels.log_probability is not None:
            log_weights = np.nan_to_num(levels.log_probability, nan=-np.inf, neginf=-np.inf)
        curve = getattr(self.dos_, "marginal", self.dos_)
        return Ensemble(curve, levels.binning, log_weights, partial(self._draw, rng=rng), budget)

    def _keep(self, outcome: Outcome, data: Data, classes: Array) -> None:
        self._data, self._voters = data, outcome.states
        self.coefs_, self.classes_ = data.architecture.split(self._voters[0])[0], classes
        self.dos_, self.converged_, self.n_steps_ = outcome.dos, outcome.converged, outcome.n_steps
        self.n_round_trips_ = outcome.n_round_trips
        self.resumed_from_step_ = outcome.resumed_from_step

    @property
    def intercepts_(self) -> list[Array]:
        """The biases that go with ``coefs_``, one array per layer; zeros if there are none."""
        check_is_fitted(self)
        return self._data.architecture.split(self._voters[0])[1]

    def energy_of(self, network: Any) -> Any:
        """Return the energy of a network on the training rows, to place it on the curve.

        Parameters
        ----------
        network : list of ndarray, or a fitted estimator
            Like ``coefs_`` or, with biases, like ``coefs_ + intercepts_``. Its weights must be
            among ``weight_values``.

        Returns
        -------
        int or float
            Its errors, weighted errors or loss.
        """
        check_is_fitted(self)
        weights = self._data.architecture.from_coefs(network, "network")
        return self._data.energy(weights[None])[0].item()

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the fraction of votes for each class among networks of the lowest level found.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The votes of 63 networks that ``fit`` drew, in the order of ``classes_``.
        """
        real = read_rows(self, X)
        return self._data.evaluate(self._data.to_rows(real), self._voters)[1] / len(self._voters)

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
        self,
        energy: float,
        n: int = 1,
        *,
        random_state: RandomState = None,
        max_steps: int | str = "auto",
        max_time: float | None = None,
        verbose: int | None = None,
    ) -> list[list[Array]]:
        """Draw networks uniformly, with replacement, from one level or bin.

        Gaussian weights are drawn from their normal distribution, given the level.

        Parameters
        ----------
        energy : int or float
            A level that the fit found, or any energy within a bin.
        n : int, default=1
            How many to draw.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.
        max_steps : int or "auto", default="auto"
            The most proposals. "auto" limits only the walkers' way to equilibrium, to 20 times the
            fit's steps, or twice if that did not converge. ``ExactDoS`` needs no budget.
        max_time : float or None, default=None
            The most seconds to walk for.
        verbose : int or None, default=None
            1 shows a progress bar. None falls back on the estimator's.

        Returns
        -------
        list of lists of ndarray
            The networks, each like ``coefs_`` or, with biases, like ``coefs_ + intercepts_``.

        Raises
        ------
        ValueError
            If the fit did not find the level, or the budget ends first.
        """
        check_is_fitted(self)
        budget = Budget.for_drawing(self, max_steps, max_time, verbose)
        networks = self._ensemble(random_state, budget).from_one(energy, n)
        return [self._data.architecture.to_coefs(weights) for weights in networks]


def final_counter(model: object) -> BaseDoS:
    """Return a fitted estimator, alone or at the end of a pipeline."""
    kinds = "WangLandauDoS, JointWangLandauDoS or ExactDoS"
    return final_step(model, BaseDoS, kinds)  # type: ignore[type-abstract]
