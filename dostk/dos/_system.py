"""SystemDoS."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from dostk._density.binning import Binning, Bins, Range, check_bins, check_range
from dostk._density.observables import Observables
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_flag, check_option, check_real
from dostk._validation.fitting import all_or_nothing
from dostk.dos._ensemble import Ensemble
from dostk.dos._parameters import Sampling, described
from dostk.sampling._budget import Budget
from dostk.sampling._catalogue import SCHEDULES, draw_sampled
from dostk.sampling._drawing import Draws, Fit, Order, draw
from dostk.sampling._enumeration import Ranks
from dostk.sampling._ranges import find_range_and_run, has_checkpoint
from dostk.sampling._run import Outcome
from dostk.sampling._settings import Settings
from dostk.systems import Custom
from dostk.systems._base_model import SystemModel
from dostk.systems._callback_model import CustomModel
from dostk.systems._enumeration import (
    LISTABLE_VOLUME,
    SystemEnumeration,
    enumerate_system,
    list_refutes,
    while_listing_is_slower,
)
from dostk.systems._k_pairwise_model import KPairwiseModel
from dostk.systems._models import System, as_system, model_of
from dostk.systems._observables import check_observables, observer_of, thermal_averages
from dostk.systems._overlaps import (
    MOST_LISTED_SITES,
    OVERLAP_NAMES,
    Distances,
    ListedOverlaps,
    Overlaps,
    SampledOverlaps,
    distances_at,
)


@stored("SampledSystem", "system binning found extremes energies learned observables overlaps")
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
    overlaps: Overlaps | None = None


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
    overlap : bool, default=False
        Whether to measure the overlap of two independent states, for :meth:`thermodynamics` and
        :meth:`overlap_distribution`. Sites must have two values, and under "exact" be at most 24.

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
    overlap: bool = False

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
        check_flag("overlap", self.overlap)
        functions = check_observables(self.observables, OVERLAP_NAMES * bool(self.overlap))
        model.observer = observer_of(model, functions, bool(self.overlap))
        outcome, overlaps = self._count(model, bins, ends, settings)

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
            overlaps=overlaps,
        )
        self.dos_, self.converged_, self.n_steps_ = outcome.dos, outcome.converged, outcome.n_steps
        self.ground_state_, self.ground_energy_ = model.decode(extremes[0]), float(energies[0])
        self.n_round_trips_ = outcome.n_round_trips
        self.resumed_from_step_ = outcome.resumed_from_step
        return self

    def _count(
        self, model: SystemModel, bins: Bins, ends: Range, settings: Settings
    ) -> tuple[Outcome, Overlaps | None]:
        """Sample, and take the list of all states instead if that is cheap and knows better."""
        too_large = self.overlap and model.n_sites > MOST_LISTED_SITES
        if self.overlap and model.n_states != 2:
            raise ValueError(f"overlap needs sites of two values, and these have {model.n_states}.")
        if self.schedule != "exact":
            listable = model.log_volume <= LISTABLE_VOLUME and not too_large
            settings = while_listing_is_slower(model, settings) if listable else settings
            schedule = SCHEDULES[self.schedule]
            run = find_range_and_run(schedule, model, bins, ends, settings, init=model.wells())
            if not (listable and list_refutes(run, model, settings.budget)):
                outcome = run.outcome("energy", "state", energy_range=self.energy_range)
                lines = outcome.dos._spectrum if self.overlap else None
                kinds = model.is_even, self.schedule == "adaptive" and settings.n_windows > 1
                return outcome, SampledOverlaps.of(run, lines, *kinds) if lines else None
            settings = settings._replace(budget=settings.budget._replace(deadline=math.inf))
        elif too_large:
            raise ValueError(
                f"schedule='exact' gives overlaps for up to {MOST_LISTED_SITES} sites, and this "
                f"system has {model.n_sites}. Use schedule='adaptive'."
            )
        outcome = enumerate_system(model, bins, ends, settings.budget, self.energy_range)
        if not self.overlap:
            return outcome, None
        return outcome, ListedOverlaps(SystemEnumeration(model, settings.budget).all_energies())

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
            Results and checkpoints from before format version 3 have none of these. With
            ``overlap=True`` there are also ``overlap_squared``, <q^2>, and ``overlap_fourth``,
            <q^4>; see :meth:`overlap_distribution`.
        """
        check_is_fitted(self)
        state, betas = self.dos_.thermodynamics(beta), np.asarray(beta, np.float64)
        lines, doubtful = (
            self.dos_._lines("thermodynamics", betas),
            np.isinf(np.ravel(state.energy_se)),
        )
        more, n_sites = {}, self.dos_.n_weights
        if (observables := self._sampled.observables) is not None:
            more = thermal_averages(observables, lines, betas.ravel(), n_sites, doubtful)
        if self.overlap or self._sampled.overlaps is not None:
            powers = np.linspace(1, -1, n_sites + 1)[:, None] ** [2, 4]
            table = np.reshape([each.average(powers) for each in self._distances(betas)], (-1, 4))
            names = [*OVERLAP_NAMES, *(f"{name}_se" for name in OVERLAP_NAMES)]
            more |= dict(zip(names, table.T, strict=True))
        state.update({name: each.reshape(betas.shape)[()] for name, each in more.items()})
        return state

    def overlap_distribution(self, beta: ArrayLike) -> Bunch:
        """Give the distribution P(q) of the overlap, after a fit with ``overlap=True``.

        Two independent states s and t with the Gibbs weight have the overlap ``q = mean(s * t)``,
        with bits counted as ±1.

        Parameters
        ----------
        beta : float or array-like
            Finite inverse temperatures.

        Returns
        -------
        Bunch
            ``overlaps``, the ``n_sites + 1`` values from -1 to 1; and their ``probability`` with
            ``probability_se``, each with the shape of ``beta`` and then that of ``overlaps``.
        """
        check_is_fitted(self)
        betas, count = np.asarray(beta, np.float64), self.dos_.n_weights + 1
        table = np.reshape([each.average() for each in self._distances(betas)], (-1, 2, count))
        probability, se = (table[:, k, ::-1].reshape(*betas.shape, count) for k in (0, 1))
        return Bunch(overlaps=np.linspace(-1, 1, count), probability=probability, probability_se=se)

    def _distances(self, betas: Array) -> Iterator[Distances]:
        if not self.overlap and self._sampled.overlaps is None:
            raise ValueError("The overlap was not measured. Fit with overlap=True.")
        errors = np.ravel(self.dos_.thermodynamics(betas).energy_se)
        overlaps, lines = self._sampled.overlaps, self.dos_._lines("overlaps", betas)
        for beta, error in zip(betas.ravel(), errors, strict=True):
            yield distances_at(overlaps, beta, self.dos_.n_weights, lines, error == np.inf)

    def sample_states(
        self,
        energy: float | None = None,
        n: int = 1,
        *,
        beta: float | None = None,
        random_state: RandomState = None,
        system: Any = None,
        max_steps: int | str = "auto",
        max_time: float | None = None,
        verbose: int | None = None,
    ) -> Array:
        """Draw states with replacement: uniformly from one level or bin, or at a temperature.

        Parameters
        ----------
        energy : float or None, default=None
            A level that the fit found, or any energy within a bin.
        n : int, default=1
            How many to draw.
        beta : float or None, default=None
            In place of ``energy``: draw with the weight ``exp(-beta * E)``. The shares of the
            levels are those that the fit measured.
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
        if (energy is None) == (beta is None):
            raise ValueError("Give either an energy or a beta.")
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
        if energy is not None:
            return model.decode(ensemble.from_one(energy, n))
        beta, n = check_real("beta", beta), ensemble.checked(n)
        if self.dos_.counts is not None:
            return model.decode(SystemEnumeration(model, budget).draw_at(beta, n, rng))
        return model.decode(ensemble.at_temperature(beta, n, model.energy, rng))
