"""JointWangLandauDoS: the entropy over training errors and one more quantity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.assembly import with_second_axis
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED
from dostk.dos._counting import count_networks
from dostk.dos._input import mark_range, read_problem
from dostk.dos._parameters import described
from dostk.dos._wang_landau import WangLandauDoS
from dostk.networks._cliffs import Hazards
from dostk.sampling._flat.schedule import run_adaptive
from dostk.sampling._settings import Settings


@stored("JointWangLandauDoS", FITTED)
@described
@dataclass(eq=False, repr=False, kw_only=True)
class JointWangLandauDoS(WangLandauDoS):
    """Count networks by training errors and by test errors, or by distance from a reference.

    The walk is flat in both quantities, so rare cells are measured too, such as networks that fit
    the training rows and fail on most others. The rarest cells set the time, and on real images
    they are often out of reach; ``energy_range`` and ``value_range`` leave them out. Test errors
    are plain counts, whatever the loss, and the floor applies to each cell.

    Parameters
    ----------
    observable : {"test_errors", "distance"}, default="test_errors"
        The second axis: errors on the rows that ``test_mask`` marks, or the number of weights
        that differ from ``reference``, which gives the local entropy.
    reference : list of ndarray or None, default=None
        A network like ``coefs_``, for ``observable="distance"``. Hidden units are compared as
        they are numbered. It counts as a known network too.
    tol : float, default=0.05
        The largest standard error of any cell's entropy at which the run stops.
    schedule : "adaptive", default="adaptive"
        The other schedules have no joint form.
    energy_range : (float, float) or None, default=None
        The training errors or losses wanted.
    value_range : (int, int) or None, default=None
        The test errors or distances wanted. Other cells are NaN, but ``dos_.marginal`` still
        sums over all values.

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

    observable: str = "test_errors"
    reference: object = None
    value_range: tuple[int, int] | None = None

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
        run = count_networks(
            run_adaptive, Hazards(data, problem.rows, held_out), self, settings, values
        )
        ranges = {"energy_range": self.energy_range, "value_range": self.value_range}
        self._keep_run(run, data, problem.classes, **ranges)
        request, measurement, binning, _ = run
        self.dos_ = with_second_axis(
            self.dos_, measurement, binning, request.wanted, self.observable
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
