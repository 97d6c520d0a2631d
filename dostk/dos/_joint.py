"""JointWangLandauDoS: the entropy over training errors and one more quantity."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.assembly import sum_into_bins
from dostk._density.density_of_states import JointDensityOfStates
from dostk._io.files import PathLike
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_option
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED
from dostk.dos._counting import count_networks
from dostk.dos._input import mark_range, read_problem
from dostk.dos._wang_landau import WangLandauDoS
from dostk.networks import Network
from dostk.networks._cliffs import with_hidden_levels
from dostk.sampling._flat.schedule import run_adaptive
from dostk.sampling._settings import Settings


@stored("JointWangLandauDoS", FITTED)
class JointWangLandauDoS(WangLandauDoS):
    """Count networks by training errors and by test errors, or by distance from a reference.

    The walk is flat in both quantities, so rare cells are measured too, such as networks that fit
    the training rows and fail on most others. The rarest cells set the time, and on real images
    they are often out of reach; ``energy_range`` and ``value_range`` leave them out.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers.
    observable : {"test_errors", "distance"}, default="test_errors"
        The second axis: errors on the rows that ``test_mask`` marks, or the number of weights
        that differ from ``reference``, which gives the local entropy.
    reference : list of ndarray or None, default=None
        A network like ``coefs_``, for ``observable="distance"``. Hidden units are compared as
        they are numbered.
    activation, weight_values, fit_intercept, intercept_scaling, network, loss, bins
        As in :class:`WangLandauDoS`. Test errors are plain counts, whatever the loss.
    class_weight, classes, init, min_log_probability
        Likewise. ``reference`` is a known network too, and the floor applies to each cell.
    tol : float, default=0.05
        The largest standard error of any cell's entropy at which the run stops.
    schedule : "adaptive", default="adaptive"
        The other schedules have no joint form.
    energy_range : (float, float) or None, default=None
        The training errors or losses wanted.
    value_range : (int, int) or None, default=None
        The test errors or distances wanted. Other cells are NaN, but ``dos_.marginal`` still
        sums over all values.
    n_walkers, n_windows, max_steps, max_time, checkpoint_dir, n_jobs, random_state, verbose
        As in :class:`WangLandauDoS`.

    Attributes
    ----------
    dos_ : JointDensityOfStates
        ``dos_.entropy[energy, value]`` and ``dos_.entropy_se``. The other attributes are those
        of :class:`WangLandauDoS`, and refer to the training rows.

    Examples
    --------
    >>> import numpy as np
    >>> from dostk import JointWangLandauDoS
    >>> from dostk.datasets import make_teacher
    >>> X, y = make_teacher(20, 15, random_state=0)
    >>> model = JointWangLandauDoS(tol=0.1, random_state=0)
    >>> model.fit(X, y, test_mask=np.arange(20) >= 12).dos_.entropy.shape
    (13, 9)
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (),
        *,
        observable: str = "test_errors",
        reference: Any = None,
        activation: str = "sign",
        weight_values: Any = "binary",
        fit_intercept: bool = False,
        intercept_scaling: float = 1.0,
        network: Network | None = None,
        loss: str = "errors",
        bins: Any = "auto",
        class_weight: Any = None,
        classes: ArrayLike | None = None,
        init: Any = None,
        min_log_probability: float | str = "auto",
        tol: float = 0.05,
        schedule: str = "adaptive",
        energy_range: tuple[float, float] | None = None,
        value_range: tuple[int, int] | None = None,
        n_walkers: int | str = "auto",
        n_windows: int | str = "auto",
        max_steps: int | str = "auto",
        max_time: float | None = None,
        checkpoint_dir: PathLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            hidden_layer_sizes,
            activation=activation,
            weight_values=weight_values,
            fit_intercept=fit_intercept,
            intercept_scaling=intercept_scaling,
            network=network,
            loss=loss,
            bins=bins,
            class_weight=class_weight,
            classes=classes,
            init=init,
            min_log_probability=min_log_probability,
            tol=tol,
            schedule=schedule,
            energy_range=energy_range,
            n_walkers=n_walkers,
            n_windows=n_windows,
            max_steps=max_steps,
            max_time=max_time,
            checkpoint_dir=checkpoint_dir,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.observable = observable
        self.reference = reference
        self.value_range = value_range

    @all_or_nothing
    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        test_mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Estimate the joint density of states.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training and held-out rows together, so that a pipeline transforms both.
        y : array-like of shape (n_samples,)
            Their labels.
        test_mask : array-like of bool of shape (n_samples,), default=None
            True for held-out rows. ``observable="test_errors"`` needs it. With ``"distance"``
            the marked rows are left out.
        sample_weight : array-like of shape (n_samples,), default=None
            What each training row's error or loss counts for.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_option("observable", self.observable, ("test_errors", "distance"))
        check_option("schedule", self.schedule, ("adaptive",))
        settings, problem = Settings.of(self), read_problem(self, X, y, sample_weight)
        held_out, architecture = _check_mask(test_mask, len(problem.rows)), problem.architecture
        reference, largest = None, int(held_out.sum())
        if self.observable == "distance":
            if self.reference is None:
                raise ValueError("observable='distance' needs a reference network, like coefs_.")
            if not architecture.values:
                raise ValueError(
                    "observable='distance' counts the weights that differ, so it does not go with "
                    "weight_values='gaussian'."
                )
            reference = architecture.from_coefs(self.reference, "reference")
            largest = architecture.n_weights
        elif self.reference is not None:
            raise ValueError("reference is given, so set observable='distance' to use it.")
        elif not held_out.any():
            raise ValueError("observable='test_errors' needs a test_mask that marks some rows.")
        values = mark_range("value_range", self.value_range, largest)
        data = problem.data(held_out, reference)
        run = count_networks(run_adaptive, data, self, settings, values)
        run = with_hidden_levels(run, data, problem.rows, held_out)

        measurement = run.measurement
        entropy = measurement.log_probability + architecture.log_volume
        by_cell = entropy, measurement.se, run.request.wanted, measurement.measured
        cells = sum_into_bins(run.binning, measurement.cell_deviations, *by_cell)
        marginal = run.density(data.quantity)
        self.dos_ = JointDensityOfStates(*cells, architecture.n_weights, self.observable, marginal)
        self._keep(run, data, problem.classes)
        self.converged_ = run.has_converged(
            "network", energy_range=self.energy_range, value_range=self.value_range
        )
        return self


def _check_mask(test_mask: ArrayLike | None, n_rows: int) -> Array:
    mask = np.zeros(n_rows, bool) if test_mask is None else np.asarray(test_mask)
    if mask.shape != (n_rows,) or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"test_mask must hold one True or False for each of the {n_rows} rows, got an array "
            f"of shape {mask.shape} and type {mask.dtype}."
        )
    if mask.all():
        raise ValueError("test_mask marks every row, which leaves none for training.")
    return mask.astype(bool)
