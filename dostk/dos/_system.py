"""SystemDoS."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from dostk._density.binning import Binning, check_bins, check_range
from dostk._density.observables import Observables
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_option
from dostk._validation.fitting import all_or_nothing
from dostk.dos._ensemble import Ensemble
from dostk.dos._parameters import Sampling, described
from dostk.sampling._budget import Budget
from dostk.sampling._catalogue import SCHEDULES, draw_sampled
from dostk.sampling._drawing import Draws, Fit, Order, draw
from dostk.sampling._enumeration import Ranks
from dostk.sampling._ranges import find_range_and_run, has_checkpoint
from dostk.sampling._settings import Settings
from dostk.systems import Custom
from dostk.systems._callback_model import CustomModel
from dostk.systems._enumeration import SystemEnumeration, enumerate_system
from dostk.systems._k_pairwise_model import KPairwiseModel
from dostk.systems._models import System, as_system, model_of
from dostk.systems._observables import check_observables, observer_of, thermal_averages


@stored("SampledSystem", "system binning found extremes energies learned observables")
@dataclass(frozen=True, eq=False)
class SampledSystem:
    """What a fit keeps in order to draw states."""

    system: System | None  # None for a Custom, whose functions no file can hold
    binning: Binning
    found: Array  # marks levels
    extremes: Array  # two states, by whose energies the system is recognised
    energies: Array
    learned: Any  # the schedule's memory, or the table of an enumeration
    custom: Custom | None = None
    observables: Observables | None = None


@stored(
    "SystemDoS",
    "dos_ ground_state_ ground_energy_ converged_ n_steps_ n_round_trips_ resumed_from_step_",
    "_sampled",
)
@described
@dataclass(eq=False, repr=False, kw_only=True)
class SystemDoS(BaseEstimator, Sampling):
    """Count the states of a spin system at each energy, by sampling.

    A quick search finds the range of the energy. The sampler of :class:`WangLandauDoS` then
    measures every level to ``tol``, and :meth:`thermodynamics` gives averages at any temperature.

    Parameters
    ----------
    bins : "auto", int or array-like, default="auto"
        "auto" gives each energy of a grid its own level, and bins other energies: 100 bins, or
        four per nat of the total entropy. An integer is the number of bins over the range found,
        or over ``energy_range``; an array gives evenly spaced edges. The bins shape the curve
        alone. They do not bias ``thermodynamics``.
    energy_range : (float, float) or None, default=None
        The lowest and highest energy wanted; either may be infinite. The entropy stays absolute,
        and other levels are NaN.
    schedule : {"adaptive", "anneal", "exact"}, default="adaptive"
        "anneal" is the faster for thousands of sites, with a ``tol`` of about 1, unless there is a
        first-order transition. "exact" lists all states, up to 2^28, and writes no checkpoint.
    observables : dict or None, default=None
        Functions by name, whose averages :meth:`thermodynamics` is to give. Each takes states of
        shape (n, n_sites), in the system's own values, and returns one number for each.

    Attributes
    ----------
    dos_ : DensityOfStates
        The entropy at ``dos_.energies``, from the lowest level found to the highest.
    ground_state_ : ndarray of shape (n_sites,)
        The state of lowest energy that was seen. Sampling cannot prove that there is none lower.
    ground_energy_ : float
        Its energy.
    converged_ : bool
        False if the budget ran out first; a ``ConvergenceWarning`` then names the doubtful levels.
    n_steps_, n_round_trips_, resumed_from_step_ : int
        As in :class:`WangLandauDoS`.

    Examples
    --------
    >>> from dostk import SystemDoS
    >>> from dostk.systems import Ising
    >>> model = SystemDoS(tol=0.02, random_state=0).fit(Ising.lattice((4, 4)))
    >>> model.dos_.min_energy, round(np.exp(model.dos_.entropy[0]))
    (-32.0, 2)
    """

    bins: ArrayLike = "auto"
    schedule: str = "adaptive"
    observables: Mapping[str, Callable[[Array], ArrayLike]] | None = None

    def _params_without_code(self) -> dict[str, object]:
        return {"observables": self.observables and dict.fromkeys(self.observables)}

    @all_or_nothing
    def fit(self, system: Any, y: None = None) -> Self:
        """Estimate the density of states.

        Parameters
        ----------
        system : Ising, Potts, Custom, PairwiseIsing or StackedRBM
            A system from :mod:`dostk.systems`, or a fitted model. A model's energy is minus the
            unnormalised log-probability of a row of data, so ``beta=1`` is the model itself. A
            stack must have one layer, whose hidden units are summed out.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_option("schedule", self.schedule, (*SCHEDULES, "exact"))
        settings, system = Settings.of(self), as_system(system)
        bins, ends = check_bins(self.bins), check_range(self.energy_range)
        model = model_of(system)
        # Format version 2 counted the K-pairwise model in Python, and so named its run otherwise.
        if isinstance(model, KPairwiseModel):
            in_python = CustomModel(model.system)
            model = in_python if has_checkpoint(in_python, bins, ends, settings) else model
        model.observer = observer_of(model, check_observables(self.observables))
        if self.schedule == "exact":
            outcome = enumerate_system(model, bins, ends, settings.budget, self.energy_range)
        else:
            schedule = SCHEDULES[self.schedule]
            run = find_range_and_run(schedule, model, bins, ends, settings, init=model.wells())
            outcome = run.outcome("energy", "state", energy_range=self.energy_range)

        extremes, custom = outcome.states, system if isinstance(system, Custom) else None
        self._sampled = SampledSystem(
            system=None if custom else system,
            binning=outcome.binning,
            found=outcome.found,
            extremes=extremes,
            energies=(energies := model.energy(extremes)),
            learned=outcome.memory,
            custom=custom,
            observables=outcome.observables,
        )
        self.dos_, self.converged_, self.n_steps_ = outcome.dos, outcome.converged, outcome.n_steps
        self.ground_state_, self.ground_energy_ = model.decode(extremes[0]), float(energies[0])
        self.n_round_trips_ = outcome.n_round_trips
        self.resumed_from_step_ = outcome.resumed_from_step
        return self

    def thermodynamics(self, beta: ArrayLike) -> Bunch:
        """Average over states with the Gibbs weight ``exp(-beta * E)``.

        Parameters
        ----------
        beta : float or array-like
            Finite inverse temperatures.

        Returns
        -------
        Bunch
            All that :meth:`DensityOfStates.thermodynamics` gives, and ``NAME`` and ``NAME_se`` for
            each of ``observables``. Ising and Potts systems also have ``magnetization``, <abs(m)>;
            ``susceptibility``, beta * n_sites * (<m^2> - <abs(m)>^2); and ``binder_cumulant``,
            1 - <m^4> / (3 <m^2>^2). Here m is the mean spin, with bits as ±1. For q Potts states it
            is (q * rho - 1) / (q - 1), where rho is the largest fraction of sites with one value.
            Results and checkpoints from before format version 3 have none of these.
        """
        check_is_fitted(self)
        state, betas = self.dos_.thermodynamics(beta), np.asarray(beta, np.float64)
        if (observables := self._sampled.observables) is not None:
            lines, doubtful = (
                self.dos_._lines("thermodynamics"),
                np.isinf(np.ravel(state.energy_se)),
            )
            more = thermal_averages(
                observables, lines, betas.ravel(), self.dos_.n_weights, doubtful
            )
            state.update({name: each.reshape(betas.shape)[()] for name, each in more.items()})
        return state

    def sample_states(
        self,
        energy: float,
        n: int = 1,
        *,
        random_state: RandomState = None,
        system: Any = None,
        max_steps: int | str = "auto",
        max_time: float | None = None,
        verbose: int | None = None,
    ) -> Array:
        """Draw states uniformly, with replacement, from one level or bin.

        Parameters
        ----------
        energy : float
            A level that the fit found, or any energy within a bin.
        n : int, default=1
            How many to draw.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.
        system : Custom or None, default=None
            Needed only after :func:`dostk.load`, because files do not hold functions.
        max_steps, max_time, verbose
            As in :meth:`dostk.WangLandauDoS.sample_networks`.

        Returns
        -------
        ndarray of shape (n, n_sites)
            The states, written as the system writes them, or as a model's data were.
        """
        check_is_fitted(self)
        fit, levels = self._sampled, self._sampled.binning.levels
        budget = Budget.for_drawing(self, max_steps, max_time, verbose)
        source = (fit.system or fit.custom) if system is None else as_system(system)
        if source is None:
            raise ValueError("A file holds no function, so pass the Custom system as system=.")
        model = model_of(source).on(levels, fit.energies)
        same = model.n_sites == self.dos_.n_weights and model.log_volume == self.dos_.log_volume
        if not same or not np.allclose(model.energy(fit.extremes), fit.energies, 0, levels.unit):
            raise ValueError("This is not the system that was fitted: its energies differ.")
        rng = drawing_generator(random_state, self.random_state, "states")

        def from_model(order: Order, budget: Budget) -> Draws:
            if self.dos_.counts is not None:
                enumeration = SystemEnumeration(model, budget, fit.binning)
                return draw(Ranks(enumeration, fit.learned, order, rng), order, rng)
            walk = Fit(Settings.of(self, budget), self.n_steps_, self.converged_)
            return draw_sampled(model, order, walk, fit.learned, rng)

        log_weights = np.where(fit.found, 0.0, -np.inf)
        ensemble = Ensemble(self.dos_, fit.binning, log_weights, from_model, budget, "state")
        return model.decode(ensemble.from_one(energy, n))
