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
from dostk._density.diagnostics import EmptyRange
from dostk._density.observables import Observables
from dostk._density.verdict import passes
from dostk._io.files import PathLike
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_limit, check_option, check_real, name_runs
from dostk._validation.fitting import all_or_nothing
from dostk.sampling._catalogue import SCHEDULES, drawer
from dostk.sampling._drawing import Budget, Fit
from dostk.sampling._ranges import find_range_and_run, has_checkpoint
from dostk.sampling._settings import Settings
from dostk.systems import Custom
from dostk.systems._callback_model import CustomModel
from dostk.systems._enumeration import draw_listed, enumerate_system
from dostk.systems._k_pairwise_model import KPairwiseModel
from dostk.systems._models import System, as_system, model_of
from dostk.systems._observables import check_observables, observer_of, thermal_averages

MAX_DRAWN_SITES = 10**9


@stored("SampledSystem", "system binning found extremes energies learned observables")
@dataclass(frozen=True, eq=False)
class SampledSystem:
    """What a fit keeps in order to draw states."""

    system: System | None  # None for a Custom, whose functions no file can hold
    binning: Binning
    found: Array  # marks levels
    extremes: Array  # two states, by whose energies the system is recognised
    energies: Array
    learned: Any  # the schedule's memory
    custom: Custom | None = None
    observables: Observables | None = None


@stored(
    "SystemDoS",
    "dos_ ground_state_ ground_energy_ converged_ n_steps_ n_round_trips_ resumed_from_step_",
    "_sampled",
)
class SystemDoS(BaseEstimator):
    """Count the states of a spin system at each energy, by sampling.

    A quick search finds the range of the energy. The sampler of :class:`WangLandauDoS` then
    measures every level to ``tol``, and :meth:`thermodynamics` gives averages at any temperature.

    Parameters
    ----------
    tol : float, default=0.05
        The run stops when no level's entropy has a larger standard error, in nats.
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
    n_walkers, n_windows, max_steps, max_time, checkpoint_dir, n_jobs, random_state, verbose
        As in :class:`WangLandauDoS`.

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

    def __init__(
        self,
        *,
        tol: float = 0.05,
        bins: Any = "auto",
        energy_range: tuple[float, float] | None = None,
        schedule: str = "adaptive",
        observables: Mapping[str, Callable[[Array], ArrayLike]] | None = None,
        n_walkers: int | str = "auto",
        n_windows: int | str = "auto",
        max_steps: int | str = "auto",
        max_time: float | None = None,
        checkpoint_dir: PathLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.tol = tol
        self.bins = bins
        self.energy_range = energy_range
        self.schedule = schedule
        self.observables = observables
        self.n_walkers = n_walkers
        self.n_windows = n_windows
        self.max_steps = max_steps
        self.max_time = max_time
        self.checkpoint_dir = checkpoint_dir
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"observables": None} | state)  # for pickles of earlier releases

    def _params_without_code(self) -> dict[str, Any]:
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
            dos, binning, found, extremes, observables = enumerate_system(
                model, bins, ends, settings
            )
            memory, effort = None, (model.n_states**model.n_sites, 0, 0)
            span = (f"{each:g}" for each in model.energy(extremes))
            empty = EmptyRange(
                "state", f"energy_range={self.energy_range}", next(span), next(span), False
            )
            converged = passes([empty] * (self.energy_range is not None and not found.any()))
        else:
            run = find_range_and_run(
                SCHEDULES[self.schedule], model, bins, ends, settings, init=model.wells()
            )
            dos, binning, found = run.density("energy"), run.binning, run.reported_levels
            result, extremes, observables = (
                run.measurement,
                np.asarray(run.extremes),
                run.observables(dos),
            )
            memory, effort = (
                result.memory,
                (result.n_steps, result.n_round_trips, result.resumed_from_step),
            )
            converged = run.has_converged("state", energy_range=self.energy_range)

        energies, custom = model.energy(extremes), system if isinstance(system, Custom) else None
        kept = binning, found, extremes, energies, memory, custom, observables
        self._sampled = SampledSystem(None if custom else system, *kept)
        self.dos_, self.converged_ = dos, converged
        self.ground_state_, self.ground_energy_ = model.decode(extremes[0]), float(energies[0])
        self.n_steps_, self.n_round_trips_, self.resumed_from_step_ = effort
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
        fit, n = self._sampled, check_int("n", n)
        check_limit("sites to draw", n * self.dos_.n_weights, MAX_DRAWN_SITES)
        binning, levels = fit.binning, fit.binning.levels
        (index,) = binning.bin_of(np.array([check_real("energy", energy)]))
        wanted = fit.found & (binning.bin_of(levels.middles) == index) & (index >= 0)
        if not wanted.any():
            found = name_runs(
                np.flatnonzero(np.isfinite(self.dos_.entropy)), names=self.dos_.energies
            )
            raise ValueError(
                f"The fit found no state with the energy {energy:g}. Its levels are: "
                f"{found or 'none'}; see dos_.energies."
            )
        source = (fit.system or fit.custom) if system is None else as_system(system)
        if source is None:
            raise ValueError("A file holds no function, so pass the Custom system as system=.")
        model = model_of(source).on(levels, fit.energies)
        same = model.n_sites == self.dos_.n_weights and model.log_volume == self.dos_.log_volume
        if not same or not np.allclose(model.energy(fit.extremes), fit.energies, 0, levels.unit):
            raise ValueError("This is not the system that was fitted: its energies differ.")
        rng = drawing_generator(random_state, self.random_state, "states")
        walk = Fit(Settings.of(self), self.n_steps_, self.converged_, fit.learned)
        budget = Budget.starting_now(max_steps, max_time, verbose)
        if self.dos_.counts is not None:
            settings = walk.settings._replace(deadline=budget.deadline)
            return model.decode(draw_listed(model, binning, index, n, settings, rng))
        with drawer(model, wanted, walk, budget, rng, exact=True) as walkers:
            return model.decode(walkers.from_wanted(n))
