"""BinaryConnectClassifier."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._torch.loading import import_torch
from dostk._validation.checks import check_int, check_real
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning
from dostk.networks import _options
from dostk.networks._architecture import Architecture
from dostk.networks._general.arithmetic import Arithmetic
from dostk.networks._layers import Network
from dostk.networks._limits import check_size

# Outputs are scaled to about this spread before the cross-entropy is taken.
LOGIT_SPREAD = 3.0
# After this many epochs with no fewer errors, which dead units cause, training starts afresh.
PATIENCE = 200


@stored("BinaryConnectClassifier", "coefs_ intercepts_ classes_ converged_ n_iter_ _architecture")
class BinaryConnectClassifier(ClassifierMixin, BaseEstimator):
    """Train a ±1 network by gradient descent, to compare with those that are counted.

    Each weight is the sign of a real number, which Adam moves within [-1, 1] by the gradient of
    the cross-entropy (BinaryConnect). Gradients pass straight through the signs. Training stops
    at the first network with no errors, and starts afresh where it stalls.
    It needs torch; prediction does not.

    Parameters
    ----------
    hidden_layer_sizes, activation, network, fit_intercept, intercept_scaling, classes
        As in :class:`dostk.WangLandauDoS`.
    learning_rate : float, default=0.005
        Adam's step.
    batch_size : int, default=64
        The rows of one step.
    max_iter : int, default=2000
        The most epochs.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the first weights and the batches.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The network with the fewest training errors that was met, as in
        :class:`dostk.WangLandauDoS`.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    converged_ : bool
        Whether it makes no training errors; if not, there was a ``ConvergenceWarning``.
    n_iter_ : int
        The epochs made.
    n_features_in_ : int
        The number of features.
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (),
        *,
        activation: str = "sign",
        network: Network | None = None,
        fit_intercept: bool = False,
        intercept_scaling: float = 1.0,
        classes: ArrayLike | None = None,
        learning_rate: float = 0.005,
        batch_size: int = 64,
        max_iter: int = 2000,
        random_state: RandomState = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.network = network
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.classes = classes
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the network on the rows ``X`` and their labels ``y``."""
        torch = import_torch("BinaryConnectClassifier")
        network = _options.check_network(self.network, self.hidden_layer_sizes, self.activation)
        intercept = _options.check_intercept(self.fit_intercept, self.intercept_scaling)
        rate = check_real("learning_rate", self.learning_rate, 0, strict=True)
        size, epochs = (
            check_int("batch_size", self.batch_size),
            check_int("max_iter", self.max_iter),
        )
        real, targets = validate_data(self, X, y, dtype=np.float64)
        classes, labels = _options.read_labels(targets, self.classes, network.n_outputs)
        architecture = _options.make_architecture(
            network, real.shape[1], len(classes), (-1, 1), intercept
        )
        check_size(architecture.n_weights, 0, 1)
        arithmetic, rng = Arithmetic(architecture), make_generator(self.random_state, "descent")
        rows, inputs = arithmetic.to_rows(real), arithmetic.inputs(real)
        top = np.abs(inputs).max() or 1.0

        images, answers = torch.tensor(inputs / top, dtype=torch.float32), torch.tensor(labels)
        fewest, idle = math.inf, PATIENCE
        for epoch in range(1, epochs + 1):
            if idle >= PATIENCE:
                start = rng.uniform(-0.1, 0.1, architecture.n_weights).astype(np.float32)
                latent, record = torch.tensor(start, requires_grad=True), math.inf
                optimizer = torch.optim.Adam([latent], lr=rate)
            for batch in torch.tensor(rng.permutation(len(rows))).split(size):
                optimizer.zero_grad()
                with torch.enable_grad():
                    outputs = _forward(torch, architecture, _sign(latent), images[batch])
                    torch.nn.functional.cross_entropy(outputs, answers[batch]).backward()
                optimizer.step()
                latent.data.clamp_(-1, 1)
            weights = np.where(latent.detach().numpy() > 0, 1, -1)
            errors = int(np.sum(arithmetic.classify(rows, weights) != labels))
            idle, record = 0 if errors < record else idle + 1, min(errors, record)
            if errors < fewest:
                fewest, best = errors, weights
            self.n_iter_ = epoch
            if not fewest:
                break

        self.coefs_, self.intercepts_ = architecture.split(best)
        self._architecture, self.classes_, self.converged_ = architecture, classes, not fewest
        if fewest:
            warn(
                NotConvergedWarning,
                f"BinaryConnectClassifier still makes {fewest} training errors after {epochs} "
                "epochs. No ±1 network may do better; otherwise raise max_iter.",
            )
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the network's class for each row of ``X``."""
        check_is_fitted(self)
        arithmetic = Arithmetic(self._architecture)
        rows = arithmetic.to_rows(validate_data(self, X, dtype=np.float64, reset=False))
        weights = self._architecture.from_coefs(self.coefs_ + self.intercepts_, "coefs_")
        return np.asarray(self.classes_[arithmetic.classify(rows, weights)])


def _sign(values: Any) -> Any:
    """Return signs whose gradient is that of the values, clipped to [-1, 1]."""
    clipped = values.clamp(-1, 1)
    return (2 * (values > 0) - 1) + (clipped - clipped.detach())


def _forward(torch: Any, architecture: Architecture, weights: Any, inputs: Any) -> Any:
    """Run the network, dividing each layer's sums by their spread, which changes no class."""
    functional, has_bias = torch.nn.functional, bool(architecture.intercept)
    values, constant = (inputs[:, :-1], inputs[0, -1]) if has_bias else (inputs, 0.0)
    for stage, layer in zip(architecture.stages, architecture.layers(weights), strict=True):
        own, bias = (layer[:, :-1], layer[:, -1] * constant) if has_bias else (layer, None)
        if stage.is_conv:
            images, kernels = values.reshape(-1, *stage.shape), own.reshape(stage.coef_shape)
            sums = functional.conv2d(images, kernels, bias, padding=stage.padding)
            sums = functional.max_pool2d(sums, stage.pool).flatten(1)
        else:
            sums = functional.linear(values, own, bias)
        spread = (sums.square().mean() + 1e-30).sqrt()
        values, constant = sums / spread, constant / spread
        if stage.activation == "sign":
            values, constant = _sign(values), architecture.intercept
        elif stage.activation == "relu":
            values = values.relu()
    return LOGIT_SPREAD * functional.pad(values, (int(architecture.n_outputs == 1), 0))
