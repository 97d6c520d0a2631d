"""StackedRBM."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from dostk._binary.density import BinaryDensity
from dostk._binary.rows import BinaryRows
from dostk._io.files import PathLike
from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._runtime.running import Checkpoint, check_checkpointing, fingerprint, run_job
from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import RandomState, drawing_generator, make_generator
from dostk._validation import checks
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.exceptions import FileWarning
from dostk.rbm._balance import Comparison, Effort, compare, most_rows
from dostk.rbm._bound import Bound
from dostk.rbm._chains import log_partition
from dostk.rbm._drawing import draw_visible
from dostk.rbm._health import has_blown_up, warn_of_collapse, warn_of_divergence, warn_of_imbalance
from dostk.rbm._layer import Layer
from dostk.rbm._training import Inputs, RbmState, Settings, StackState, Training

MAX_UNITS = 100_000
MAX_LAYER_WEIGHTS = 2 * 10**8
MAX_BATCH_SIZE = 16_384
MAX_BATCH_VALUES = 10**8
MAX_GIBBS_STEPS = 10_000
MOST_ANCHORS = 1024
AUTO_EPOCHS = 200
AUTO_UPDATES = (2000, 20_000)


@stored(
    "StackedRBM",
    "coefs_ visible_biases_ hidden_biases_ learning_curves_ n_updates_ resumed_from_step_",
    "_progress _kept _n_rows _pending _n_features_out _coding _seed _cache",
)
class StackedRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BinaryDensity):
    """A deep belief network: restricted Boltzmann machines trained one on top of another.

    Each layer has ``ln p(v, h) = v W h + b . v + c . h - ln Z`` with units that are 0 or 1. It is
    trained on the layer below by contrastive divergence, on shuffled batches, at a rate that falls
    linearly to zero. A ``ConvergenceWarning`` names any layer that has collapsed or diverged, and
    a top layer whose own samples could not be shown to have the data's clusters in their shares.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(256, 64)
        The width of each layer.
    method : {"balanced", "pcd", "cd"}, default="balanced"
        "pcd" is the thesis's plain training, with persistent chains, and "cd" restarts the chains
        from each batch. Both can lose whole clusters of the data. "balanced" is "pcd" with chains
        that jump between clusters, and a last correction of the top layer's visible biases.
    n_gibbs_steps : int, default=10
        The k of CD-k and PCD-k.
    learning_rate : float, default=0.05
        The rate of the first update.
    batch_size : int, default=64
        The rows per update, and the number of chains.
    n_updates : int, list of int or "auto", default="auto"
        The updates for every layer, or for each. "auto" is 200 epochs, but from 2,000 to
        20,000 updates; if that leaves a cluster without its share, "balanced" training starts
        again with 20,000. Narrow, deep layers may need 20,000 or more.
    centered : bool, default=True
        Whether to use the centred gradient, which trains far better.
    propagate : {"sample", "mean"}, default="sample"
        Whether a layer trains on one sample of the layer below, or on its probabilities.
    binarize : float or None, default=0.5
        Values above it are on. None takes values from 0 to 1 as probabilities; training holds
        them in steps of 1/255.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the present weights, as for new data.
    checkpoint_dir : str, path or None, default=None
        A folder in which ``fit`` is saved as it goes, and from which it resumes. It needs an
        integer ``random_state``.
    n_jobs : int or None, default=None
        The number of threads. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same result every time.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_below, n_above)
        The weights W of each layer.
    hidden_biases_ : list of ndarray
        The biases c of each layer, for uncentred units.
    learning_curves_ : list of ndarray of shape (n_points, 2)
        For each layer, the updates made and the mean squared error of reconstructing a fixed
        batch. It shows trouble, but is no measure of likelihood.
    n_updates_ : list of int
        The updates that each layer has had, over all calls.
    resumed_from_step_ : int
        The updates that a checkpoint supplied; 0 for a fresh run.
    n_features_in_ : int
        The number of visible units.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from dostk import StackedRBM
    >>> X = load_digits().data > 7
    >>> stack = StackedRBM((32, 12), n_updates=2000, random_state=0).fit(X)
    >>> stack.transform(X).shape, stack.sample(5).shape
    ((1797, 12), (5, 64))
    """

    _kept: Array | None  # a uniform sample of the rows since the last fit began, in packed bits
    _n_rows: int  # that it was drawn from
    _pending: bool  # whether the model has yet to be compared with those

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (256, 64),
        *,
        method: str = "balanced",
        n_gibbs_steps: int = 10,
        learning_rate: float = 0.05,
        batch_size: int = 64,
        n_updates: int | str | Sequence[int] = "auto",
        centered: bool = True,
        propagate: str = "sample",
        binarize: float | None = 0.5,
        warm_start: bool = False,
        checkpoint_dir: PathLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.method = method
        self.n_gibbs_steps = n_gibbs_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_updates = n_updates
        self.centered = centered
        self.propagate = propagate
        self.binarize = binarize
        self.warm_start = warm_start
        self.checkpoint_dir = checkpoint_dir
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train the layers in turn.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Binary, boolean or grey rows; they may be memory-mapped.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_checkpointing(self.checkpoint_dir, self.random_state)
        self._train(X, checks.check_flag("warm_start", self.warm_start), online=False)
        return self

    @all_or_nothing
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Pass over ``X`` once per layer, in batches of ``batch_size``, at a constant rate.

        The comparison with the data, which ends a ``fit``, waits until samples, scores or
        ``visible_biases_`` are asked for. The data are then all rows since the last ``fit``
        began, of which the estimator keeps a random 4,096.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            More rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The estimator.
        """
        self._train(X, True, online=True)
        return self

    def _settings(self, shape: tuple[int, int], online: bool, history: int) -> Settings:
        sizes = checks.check_sizes("hidden_layer_sizes", self.hidden_layer_sizes)
        if not sizes:
            raise ValueError("hidden_layer_sizes must name at least one layer, got ().")
        checks.check_option("method", self.method, ("balanced", "pcd", "cd"))
        checks.check_option("propagate", self.propagate, ("sample", "mean"))
        batch_size = checks.check_int("batch_size", self.batch_size, 1, MAX_BATCH_SIZE)
        widths = shape[1], *sizes
        checks.check_limit("units in a layer", max(widths), MAX_UNITS)
        checks.check_limit(
            "weights in a layer", max(np.multiply(widths[:-1], sizes)), MAX_LAYER_WEIGHTS
        )
        checks.check_limit("values in a batch", max(widths) * batch_size, MAX_BATCH_VALUES)
        self._check_values(shape[0] * max(widths))

        per_epoch, counts = math.ceil(shape[0] / batch_size), self.n_updates
        if checks.is_auto(counts):
            counts = int(np.clip(AUTO_EPOCHS * per_epoch, *AUTO_UPDATES))
        if isinstance(counts, Integral | str | float):
            counts = [
                checks.check_int("n_updates", counts, also="'auto', one count per layer")
            ] * len(sizes)
        counts = checks.check_sizes("n_updates", counts)
        if len(counts) != len(sizes):
            raise ValueError(
                f"n_updates has {len(counts)} entries, but there are {len(sizes)} layers."
            )
        return Settings(
            sizes=sizes,
            n_updates=(per_epoch,) * len(sizes) if online else counts,
            persistent=self.method != "cd",
            jumps=self.method == "balanced",
            n_gibbs_steps=checks.check_int("n_gibbs_steps", self.n_gibbs_steps, 1, MAX_GIBBS_STEPS),
            learning_rate=checks.check_real(
                "learning_rate", self.learning_rate, 0, 1e6, strict=True
            ),
            batch_size=batch_size,
            centered=checks.check_flag("centered", self.centered),
            propagate_means=self.propagate == "mean",
            online=online,
            seed=int(
                make_generator(self.random_state, f"training after {history}").integers(2**62)
            ),
        )

    def _train(self, X: ArrayLike, warm: bool, online: bool) -> None:
        old = self._states() if warm and hasattr(self, "coefs_") else []
        rows = BinaryRows.validate(self, X, fitting=not old, grey=True, whole=not online)
        settings = self._settings(rows.shape, online, sum(rbm.n_updates for rbm in old))
        widths = tuple(len(rbm.hidden_biases) for rbm in old)
        if old and widths != settings.sizes:
            raise ValueError(
                f"Training cannot go on from layers of widths {widths} with hidden_layer_sizes="
                f"{settings.sizes}. Clone the estimator to start afresh."
            )
        settings, found = self._run(rows, old, settings)
        longest = settings._replace(n_updates=AUTO_UPDATES[1:] * len(settings.sizes))
        may_lengthen = checks.is_auto(self.n_updates) and settings.jumps and settings != longest
        if found.is_off and may_lengthen:
            settings, found = self._run(rows, old, longest)
        for depth, rbm in enumerate(self._states()):
            warn_of_divergence(depth, rbm, fresh=not old)
            if not online:
                warn_of_collapse(depth, rbm)
        warn_of_imbalance(depth, rbm, found, settings.jumps)

    def _run(
        self, rows: BinaryRows, old: list[RbmState], settings: Settings
    ) -> tuple[Settings, Comparison]:
        data = Inputs.collect(rows.batches(), rows.shape, rows.threshold is None)
        state, checkpoint = StackState(list(old)), None
        if self.checkpoint_dir is not None and not settings.online:
            checkpoint, settings = _find_checkpoint(self.checkpoint_dir, data, settings, old)
            state = checkpoint.read() or state
        resumed_from = sum(settings.n_updates[: state.depth]) + state.n_done
        with (
            Threads(self.n_jobs, max(settings.sizes)) as threads,
            Progress("StackedRBM", checks.check_verbose(self.verbose)) as progress,
        ):
            training = Training(data, state, settings, threads)
            del data  # each layer's input is freed once the next has been made
            run_job(training, progress, first_slice=8, checkpoint=checkpoint)

        layers = training.state.layers
        self.coefs_ = [rbm.weights for rbm in layers]
        self.visible_biases_ = [rbm.visible_biases for rbm in layers]
        self.hidden_biases_ = [rbm.hidden_biases for rbm in layers]
        self.learning_curves_ = [np.array(rbm.curve) for rbm in layers]
        self.n_updates_ = [rbm.n_updates for rbm in layers]
        self.resumed_from_step_ = resumed_from
        public = ("weights", "visible_biases", "hidden_biases", "curve", "n_updates")
        self._progress = [{k: v for k, v in vars(rbm).items() if k not in public} for rbm in layers]
        self._n_features_out = settings.sizes[-1]
        self._remember(rows if not (old and settings.online) else None)
        rng = np.random.default_rng([settings.seed, 4])
        self._keep_rows(rows, self._n_rows if old and settings.online else 0, rng)
        if settings.online:
            self._pending = True
            return settings, Comparison(layers[-1].visible_biases)
        means = None if settings.propagate_means else layers[-1].visible_centres
        found = self._compare(means, list(settings.n_updates), settings.jumps, rng)
        self.visible_biases_[-1] = found.visible_biases
        return settings, found

    def _keep_rows(self, rows: BinaryRows, n_old: int, rng: np.random.Generator) -> None:
        n_new, kept = rows.shape[0], []
        count = min(most_rows(self._layers()), n_old + n_new)
        if n_old and self._kept is not None:
            n_kept = max(rng.binomial(count, n_old / (n_old + n_new)), count - n_new)
            kept = [self._kept[:n_kept]]
        values = rows.take(rng.permutation(n_new)[: count - sum(map(len, kept))])
        kept.append(np.packbits(rng.random(values.shape, np.float32) < values, axis=1))
        self._kept, self._n_rows = rng.permutation(np.concatenate(kept)), n_old + n_new

    def _kept_rows(self) -> Array:
        return np.unpackbits(np.asarray(self._kept), axis=1, count=self.n_features_in_).view(bool)

    def _compare(
        self, means: Array | None, n_updates: list[int], mend: bool, rng: np.random.Generator
    ) -> Comparison:
        layers = self._layers()
        if any(has_blown_up(rbm) for rbm in self._states()):  # which has its own warning
            return Comparison(self._states()[-1].visible_biases)
        effort = Effort.after(layers, n_updates, self.n_gibbs_steps, self.n_jobs)
        bits = self._kept_rows()[: None if means is None else effort.n_rows]
        found = compare(layers, bits, means, mend, effort, rng)
        return found._replace(visible_biases=found.visible_biases.astype(np.float32))

    @property
    def visible_biases_(self) -> list[Array]:
        """The biases b of each layer, for uncentred units."""
        check_is_fitted(self)
        if not self._pending:
            return vars(self)["visible_biases_"]
        if "visible_biases" not in self._cache:
            *lower, top = self._states()
            mend = self.method == "balanced"
            found = self._compare(None, self.n_updates_, mend, np.random.default_rng(self._seed))
            warn_of_imbalance(len(lower), top, found, mend)
            biases = [rbm.visible_biases for rbm in lower]
            self._cache["visible_biases"] = [*biases, found.visible_biases]
        return self._cache["visible_biases"]

    @visible_biases_.setter
    def visible_biases_(self, biases: list[Array]) -> None:
        self.__dict__["visible_biases_"], self._pending = biases, False

    def _states(self) -> list[RbmState]:
        return [
            RbmState(
                weights=self.coefs_[depth],
                visible_biases=vars(self)["visible_biases_"][depth],
                hidden_biases=self.hidden_biases_[depth],
                curve=[(int(count), float(error)) for count, error in self.learning_curves_[depth]],
                n_updates=self.n_updates_[depth],
                **rest,
            )
            for depth, rest in enumerate(self._progress)
        ]

    def _layers(self, *, generating: bool = False) -> list[Layer]:
        """Passes upward need no visible biases, and so do not wait for a pending comparison."""
        check_is_fitted(self, "coefs_")
        visible_biases = self.visible_biases_ if generating else vars(self)["visible_biases_"]
        parameters = zip(self.coefs_, visible_biases, self.hidden_biases_, strict=True)
        return [Layer.of(*arrays) for arrays in parameters]

    def _read(self, X: ArrayLike) -> tuple[list[Layer], BinaryRows]:
        return self._layers(), BinaryRows.validate(self, X, fitting=False, grey=True)

    def _first_inputs(self, X: Any) -> Array:
        return np.concatenate([values for _, values in self._read(X)[1].batches()])

    def transform(self, X: ArrayLike) -> Array:
        """Return the last layer's probabilities, with each layer's means passed up.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, hidden_layer_sizes[-1])
            Values from 0 to 1.
        """
        layers, rows = self._read(X)
        dtype = np.float32 if rows.X.dtype == np.float32 else np.float64
        result = np.empty((rows.shape[0], len(layers[-1].hidden_biases)), dtype)
        for where, values in rows.batches(_widest(layers)):
            for layer in layers:
                values = layer.up(values)
            result[where] = values
        return result

    def inverse_transform(self, H: ArrayLike) -> Array:
        """Return the visible units' probabilities, with each layer's means passed down.

        Parameters
        ----------
        H : array-like of shape (n_samples, hidden_layer_sizes[-1])
            States or probabilities of the last layer.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Values from 0 to 1.
        """
        layers, top = self._layers(generating=True), check_array(H, input_name="H")
        width = len(layers[-1].hidden_biases)
        if top.shape[1] != width or top.min() < 0 or top.max() > 1:
            raise ValueError(
                f"H must have {width} columns of values from 0 to 1, got {top.shape[1]} columns "
                f"from {top.min():g} to {top.max():g}."
            )
        result = np.empty((len(top), len(layers[0].visible_biases)))
        for rows in row_batches(len(top), _widest(layers)):
            values = top[rows]
            for layer in layers[::-1]:
                values = layer.reversed().up(values)
            result[rows] = values
        return result

    def sample_hidden(self, X: ArrayLike, *, random_state: RandomState = None) -> list[Array]:
        """Draw each layer's states, given the states drawn below it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        list of ndarray of shape (n_samples, n_units)
            One array of 0 and 1 per layer, as uint8; convert it before taking products.
        """
        layers, rows = self._read(X)
        rng = drawing_generator(random_state, self.random_state, "hidden states")
        states = [np.empty((rows.shape[0], len(layer.hidden_biases)), np.uint8) for layer in layers]
        for where, values in rows.batches(_widest(layers)):
            for layer, drawn in zip(layers, states, strict=True):
                drawn[where] = values = layer.draw_up(values, rng)
        return states

    def sample(
        self, n_samples: int = 1, *, n_steps: int = 1000, random_state: RandomState = None
    ) -> Array:
        """Generate rows: Gibbs sampling in the top RBM, then one pass down.

        Each row has its own chain. If a side of the top RBM has at most 20 units, the chains
        start in exact equilibrium. Otherwise they start at the states of some of the data, if
        ``n_steps`` makes them forget that, or else from annealed states that give each mode its
        weight. If that fails too, there is a ``ConvergenceWarning``.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        n_steps : int, default=1000
            The Gibbs steps of each chain.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Binary rows, in the coding that ``fit`` saw.
        """
        *lower, top = self._layers(generating=True)
        rng = self._sampling_generator(n_samples, random_state)
        anchors, n_steps = self._anchors(), checks.check_int("n_steps", n_steps)
        states = draw_visible(top, anchors, n_samples, n_steps, rng, self.n_jobs)
        for layer in lower[::-1]:
            states = layer.reversed().draw_up(states, rng)
        return self._decode(states)

    def _anchors(self) -> Array:
        """Return hidden states of the top layer, from all of the data's clusters if possible."""
        if self._kept is None or self.n_features_in_ != len(self.coefs_[0]):
            return self._progress[-1]["chains"]
        states, rng = self._kept_rows()[:MOST_ANCHORS], np.random.default_rng(self._seed)
        for layer in self._layers():
            states = layer.draw_up(states, rng)
        return states

    def _log_partition(self) -> tuple[float, float]:
        top = self._layers(generating=True)[-1]
        return self._cached(top, lambda rng: log_partition(top, self._anchors(), rng, self.n_jobs))

    @property
    def log_partition_(self) -> float:
        """ln Z of the top RBM, computed on first use.

        It is exact if a side has at most 20 units. Otherwise it comes from annealed importance
        sampling, with a ``ConvergenceWarning`` if that is unreliable.
        """
        return self._log_partition()[0]

    @property
    def log_partition_se_(self) -> float:
        """The standard error of ``log_partition_``, and so of every score; 0 if it is exact."""
        return self._log_partition()[1]

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-likelihood under one RBM, or its lower bound under a stack.

        The bound is summed exactly if every layer under the last has at most 10 units. Otherwise
        it is an unbiased average of 8 draws that the row itself seeds. Grey rows are put into the
        same formula, which is then no likelihood.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.
        """
        layers, rows = self._read(X)
        bound = Bound(self._layers(generating=True))
        scores = np.concatenate([bound(values) for _, values in rows.batches(_widest(layers))])
        return np.asarray(scores - self.log_partition_)


def _find_checkpoint(
    folder: PathLike, data: Inputs, settings: Settings, old: list[RbmState]
) -> tuple[Checkpoint, Settings]:
    """Return this run's checkpoint, and the settings that it goes on with."""
    start = [array for rbm in old for array in rbm.layer()], [rbm.curve for rbm in old]
    present, before_jumps = (
        Checkpoint(folder, "rbm", fingerprint(*data, shaping, *start[0], start[1]))
        for shaping in (settings, settings[:-1])
    )
    if present.path.exists() or not before_jumps.path.exists():
        return present, settings
    if settings.jumps:
        warn(
            FileWarning,
            f"The checkpoint {before_jumps.path} is from an earlier release, and goes on as it "
            "began, with method='pcd'. Move it away to train afresh with method='balanced'.",
        )
    return before_jumps, settings._replace(jumps=False)


def _widest(layers: list[Layer]) -> int:
    return int(max(max(layer.weights.shape) for layer in layers))
