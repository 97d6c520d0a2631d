"""What is measured of a system beside its energy: the magnetisation, and a user's functions."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.observables import Observables
from dostk._density.thermodynamics import NAMES, Spectrum
from dostk._runtime.running import fingerprint
from dostk._simd.arrays import LANES, Array, row_batches
from dostk.sampling._observing import Observer
from dostk.systems._base_model import SystemModel
from dostk.systems._graphs import LARGEST_VALUE

# The tallies under these names are of |m|, m^2 and m^4.
MAGNETIC = ("magnetization", "susceptibility", "binder_cumulant")
MOST_OBSERVABLES = 32
# The time to observe one state, as a step_cost: for each tally, and for each site and function.
TALLY_COST, SITE_COST, FUNCTION_COST = 500, 12, 700
# The room for a sample of the observed states: to recognise a user's functions, and for overlaps.
KEPT_BYTES = 2**19, 2**23


def check_observables(
    given: object, reserved: tuple[str, ...]
) -> dict[str, Callable[[Array], ArrayLike]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or len(given) > MOST_OBSERVABLES:
        raise ValueError(
            f"observables must be None or a dict of up to {MOST_OBSERVABLES} functions by name, "
            f"got {given!r}."
        )
    taken = {*NAMES, *MAGNETIC, *reserved}
    for name, function in given.items():
        if not isinstance(name, str) or not callable(function):
            raise ValueError(
                f"observables must map names to functions, got {name!r}: {function!r}. A saved "
                "file holds no functions, so set them again before fitting."
            )
        if name in taken or (name.endswith("_se") and name[:-3] in {*taken, *given}):
            raise ValueError(f"thermodynamics already uses the name {name!r}; choose another.")
    return dict(given)


@dataclass(frozen=True)
class _Measure:
    model: SystemModel
    functions: dict[str, Callable[[Array], ArrayLike]]

    def __call__(self, states: Array) -> Array:
        rows = []
        if (size := self.model.magnetization(states)) is not None:
            rows += [size, squares := size * size, squares * squares]
        for name, function in self.functions.items():
            # Each gets its own copy, which it may overwrite.
            values = np.asarray(function(self.model.decode(np.ascontiguousarray(states))))
            if values.shape != (len(states),) or values.dtype.kind not in "biuf":
                raise ValueError(
                    f"The observable {name!r} must return one real number per row, so the shape "
                    f"({len(states)},) for states of shape {states.shape}. It returned "
                    f"{values.dtype} of shape {values.shape}."
                )
            if not np.abs(values := values.astype(np.float64)).max() <= LARGEST_VALUE:
                flaw = values[np.argmin(np.abs(values) <= LARGEST_VALUE)]
                raise ValueError(f"The observable {name!r} must be finite, but gave {flaw}.")
            rows.append(values)
        return np.array(rows).reshape(-1, len(states))


def observer_of(
    model: SystemModel, functions: dict[str, Callable[[Array], ArrayLike]], overlap: bool
) -> Observer | None:
    """Return None if there is nothing to measure. The functions are tried at once."""
    rng, measure = np.random.default_rng(0), _Measure(copy.copy(model), functions)
    # With as many rows as sites, a sum over the wrong axis would have the right shape.
    states = model.draw(rng, LANES + (model.n_sites == LANES) if functions else 1)
    values = measure(states)
    if not (len(values) or overlap):
        return None
    magnetic = len(values) > len(functions)
    key: tuple[Array, ...] = ()
    if functions:
        if not np.allclose(
            measure(states[:2:-1]), values[:, :2:-1], 1e-5, 1e-6 * np.abs(values).max()
        ):
            raise ValueError(
                "An observable gave two values for one state. It must not be random, nor depend on "
                "the other rows."
            )
        # Ordered states tell apart functions that agree on all random ones.
        ordered = measure(np.sort(np.concatenate([states, states[:, :1].repeat(model.n_sites, 1)])))
        marks = [f"{value:.6g}" for value in np.hstack([values, ordered]).ravel()]
        key = (np.frombuffer(fingerprint([*functions], marks).encode(), np.uint8),)
    per_site = SITE_COST * (model.n_states - 1) * magnetic + FUNCTION_COST * len(functions)
    cost = TALLY_COST * (len(values) + 2) + per_site * model.n_sites
    key += (np.ones(1),) * overlap
    row_bytes = model.n_sites / (8 if model.n_states == 2 else 1)
    n_kept = int(KEPT_BYTES[overlap] / max(row_bytes, 64)) if overlap or functions else 0
    site_values = model.encode(np.arange(model.n_states, dtype=np.int8))
    return Observer((*MAGNETIC * magnetic, *functions), measure, cost, key, n_kept, site_values)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def thermal_averages(
    observables: Observables, spectrum: Spectrum, betas: Array, n_sites: int, doubtful: Array
) -> dict[str, Array]:
    """Return NAME and NAME_se for flat ``betas``. Errors are ``inf`` where ``doubtful``."""
    batches = row_batches(len(betas), 8 * len(spectrum.energies)) or [slice(0)]
    parts = zip(*(observables.at(spectrum, betas[batch]) for batch in batches), strict=True)
    values, deviations, unseen = (np.concatenate(each, axis=1) for each in parts)
    factors = np.ones(values.shape)
    if observables.names[: len(MAGNETIC)] == MAGNETIC:
        first, second, fourth = values[:3].copy()
        none, one, ratio = 0 * first, 1 + 0 * first, fourth / (3 * second**2)
        values[1:3], factors[1] = (np.maximum(second - first**2, 0), 1 - ratio), betas
        slopes = np.array([[-2 * first, one, none], [none, 2 * ratio / second, -ratio / fourth]])
        slopes[0] *= n_sites
        values[1] *= n_sites
        deviations[1:3] = np.einsum("ijb,jbr->ibr", slopes, deviations[:3])
        unseen[1:3] = np.abs(slopes * unseen[:3]).max(axis=1)
    errors = np.abs(factors) * np.hypot(np.linalg.norm(deviations, axis=2), unseen)
    errors[doubtful | ~(errors < 1e90)] = np.inf
    names = [*observables.names, *(f"{name}_se" for name in observables.names)]
    return dict(zip(names, [*(factors * values), *errors], strict=True))
