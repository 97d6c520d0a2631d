"""The published Wang-Landau protocol: one walker, and ln f halved on a flat histogram."""

import math
from dataclasses import astuple, dataclass

import numpy as np

from dostk._density.diagnostics import Diagnostic, StillRefining
from dostk._density.floors import NO_FLOORS
from dostk._density.log_arrays import log_sum
from dostk._density.measurement import N_BEST_STATES, Measurement
from dostk._io.schema import stored
from dostk._simd.arrays import LANES, Array
from dostk._simd.dispatch import load_kernels
from dostk._simd.streams import make_generator, make_streams
from dostk._validation.checks import check_int, check_real, name_runs
from dostk.networks._sign.model import SignModel
from dostk.sampling._budget import Budget
from dostk.sampling._schedule import Request
from dostk.sampling._settings import Settings

kernels = load_kernels("networks._sign._kernels")


@stored("ClassicSchedule", "flatness check_interval final_log_f global_move_rate")
@dataclass(frozen=True)
class ClassicSchedule:
    """Settings of the protocol of Mele et al. (2025), for ``WangLandauDoS(schedule=...)``.

    One walker adds ln f to the entropy of its level at each step. Whenever its visits are flat,
    ln f is halved, starting from 1. There is no error estimate.

    Parameters
    ----------
    flatness : float, default=0.9
        Visits are flat when every level found is within ``1 - flatness`` of their mean.
    check_interval : int, default=800
        The number of proposals between two checks of flatness.
    final_log_f : float, default=1e-6
        The run ends when ln f falls below this.
    global_move_rate : float, default=0.2
        The fraction of proposals that flip n weights, with n uniform from 1 to all of them. The
        others flip one.
    """

    flatness: float = 0.9
    check_interval: int = 800
    final_log_f: float = 1e-6
    global_move_rate: float = 0.2

    def __post_init__(self) -> None:
        check_real("flatness", self.flatness, 0, 1, strict=True)
        check_int("check_interval", self.check_interval, 1, 2**62)
        check_real("final_log_f", self.final_log_f, 0, 1, strict=True)
        check_real("global_move_rate", self.global_move_rate, 0, 1)


@stored(
    "ClassicState",
    "weights order streams draws entropy visits kept low high log_inside floor middle lowest",
    "n_draws_used log_f n_steps n_kept_visits n_round_trips crossed",
)
@dataclass(eq=False)
class ClassicState:
    weights: Array
    order: Array  # a permutation of the weights, whose head is reshuffled to pick flips
    streams: Array
    draws: Array
    entropy: Array  # 0 where nothing was found
    visits: Array
    kept: Array  # a reservoir of networks from the lowest level
    low: int  # the walker stays within [low, high] ...
    high: int
    log_inside: float  # ... which holds a random network with this log probability
    floor: int  # the lowest level wanted
    middle: int  # a round trip goes from here to the lowest level
    lowest: int
    n_draws_used: int = LANES
    log_f: float = 1.0
    n_steps: int = 0
    n_kept_visits: int = 0
    n_round_trips: int = 0
    crossed: bool = False

    @classmethod
    def start(cls, model: SignModel, wanted: Array, rng: np.random.Generator) -> "ClassicState":
        top = model.n_rows
        n_batches = 1 if wanted.all() else 64
        bulk = np.concatenate([model.levels_of(model.draw(rng, 64)) for _ in range(n_batches)])
        floor, ceiling = np.flatnonzero(wanted)[[0, -1]].tolist()
        low = min(floor, int(np.quantile(bulk, 0.01, method="lower")))
        high = max(ceiling, int(np.quantile(bulk, 0.99, method="higher")))
        return cls(
            weights=model.draw(rng),
            order=np.arange(model.n_sites, dtype=np.int32),
            streams=make_streams(rng),
            draws=np.zeros(LANES, np.float32),
            entropy=np.zeros(top + 1),
            visits=np.zeros(top + 1, np.int64),
            kept=model.draw(rng, N_BEST_STATES),
            low=low,
            high=high,
            log_inside=math.log(np.mean((low <= bulk) & (bulk <= high))),
            floor=floor,
            middle=int(np.median(bulk)),
            lowest=top + 1,
        )


class ClassicWalk:
    """The schedule as a job for ``run_job``, whose unit of work is one proposal."""

    def __init__(
        self, model: SignModel, state: ClassicState, schedule: ClassicSchedule, max_steps: int
    ) -> None:
        self.model, self.state, self.schedule = model, state, schedule
        self.max_steps = max_steps

    @property
    def n_steps(self) -> int:
        return self.state.n_steps

    @property
    def converged(self) -> bool:
        return self.state.log_f < self.schedule.final_log_f

    def is_finished(self) -> bool:
        return self.converged or self.n_steps >= self.max_steps

    steps_needed = n_steps

    def advance(self, most: int) -> int:
        before = self.n_steps
        # Each call recomputes the sums, which costs as much as a sweep.
        count = min(max(most, 4), self.max_steps - before)
        kernels.classic_walk(self.model, self.state, self.schedule, count)
        return self.n_steps - before

    def report(self) -> tuple[float, str]:
        log_f, final = self.state.log_f, self.schedule.final_log_f
        return math.log(log_f) / math.log(final), f"ln f {log_f:.1e}, final {final:g}"

    def measurement(self, request: Request, budget: Budget, resumed_from: int) -> Measurement:
        state, diagnostics = self.state, list[Diagnostic]()
        found = state.entropy > 0
        inside = found.copy()
        inside[: state.low] = inside[state.high + 1 :] = False
        log_probability = np.where(inside if inside.any() else found, state.entropy, -np.inf)
        log_probability += state.log_inside - log_sum(log_probability)
        if not self.converged:
            diagnostics.append(budget.spent(self.n_steps, self.is_finished(), request.wanted))
            diagnostics.append(StillRefining(state.log_f, name_runs(np.flatnonzero(found))))
        unknown = np.full(len(found), np.nan)
        return Measurement(
            log_probability=log_probability[:, None],
            se=unknown[:, None],
            measured=log_probability[:, None] > -np.inf,
            se_by_level=unknown,
            best_states=np.resize(state.kept[: state.n_kept_visits or None], state.kept.shape),
            n_steps=self.n_steps,
            n_round_trips=state.n_round_trips,
            resumed_from_step=resumed_from,
            diagnostics=tuple(diagnostics),
        )


def run_classic(protocol: ClassicSchedule, request: Request, settings: Settings) -> Measurement:
    model, request = request.model, request._replace(floors=NO_FLOORS)
    if request.init is not None:
        raise ValueError("init needs schedule='adaptive'.")
    if not isinstance(model, SignModel):
        raise ValueError(
            "The classic schedule is for ±1 weights, sign units and plain errors, with no biases, "
            "convolutions or weights on rows. Use schedule='adaptive'."
        )
    budget = settings.budget_at(LANES * model.step_cost)  # one walker does not fill a vector
    walk, resumed_from = budget.resume(
        lambda state: ClassicWalk(model, state, protocol, budget.max_steps),
        ClassicState.start(model, request.wanted, make_generator(settings.random_state, "walk")),
        lambda: request.checkpoint_key(astuple(protocol), settings.random_state),
        first_slice=request.first_slice,
    )
    return walk.measurement(request, budget, resumed_from)
