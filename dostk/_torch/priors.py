"""From a user's ``prior`` and a module to the map from standard normal numbers to parameters."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri_exp
from torch import distributions, nn

from dostk._simd.arrays import Array
from dostk._torch.modules import Masks, aliases_of, owner_of
from dostk._torch.records import TABLE_REACH, Prior
from dostk._validation.checks import check_real

NORMALISATIONS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)
KINDS = "'he', 'torch', a standard deviation or a torch.distributions object"
TABLE_SIZE, GRID_SIZE = 2**13 + 1, 200_001
DEEPEST_DIP, LARGEST = 0.5, 1e30


def read_prior(module: nn.Module, prior: object, local: bool, masks: Masks, most: int) -> Prior:
    """``most`` is the number of entries that there is room to sample."""
    aliases = aliases_of(module)
    sizes = [
        p.numel() if (m := masks[n[0]]) is None else m.sum()
        for p, n in aliases.items()
        if n[0] in masks
    ]
    if sum(sizes) > most:
        raise ValueError(
            f"There are {sum(sizes):,} parameters to sample, and max_memory has room for {most:,}. "
            "Raise it, or choose some with parameters."
        )
    known = [name for names in aliases.values() for name in names]
    if isinstance(prior, Mapping) and (unknown := [name for name in prior if name not in known]):
        raise ValueError(f"prior names {unknown}, but the module's parameters are {known}.")

    shapes, columns, tables, uncovered = {}, [], {}, []
    for parameter, names in aliases.items():
        if names[0] not in masks:
            continue
        choice, name = _choice(prior, names), names[0]
        if not parameter.is_floating_point():
            raise ValueError(f"The parameter {name!r} is not made of real numbers.")
        if isinstance(choice, str):
            owners = [owner_of(module, each) for each in names]
            if any(isinstance(owner, NORMALISATIONS) for owner, _ in owners):
                continue
            choice = _named(choice, next(filter(None, (_fan_in(*each) for each in owners)), 0))
        if choice is None:
            uncovered.append(name)
            continue
        centre, scale, uniform, table = _entries(name, choice, tuple(parameter.shape))
        kept = slice(None) if (mask := masks[name]) is None else mask.ravel()
        present = parameter.detach().cpu().double().numpy().ravel()[kept]
        centre, scale = centre[kept], scale[kept]
        if table is not None:
            tables[name] = table, present - table[TABLE_SIZE // 2] if local else np.zeros(1)
        elif local:
            centre = present
        shapes[name] = tuple(parameter.shape)
        columns.append((centre, scale, np.full(len(scale), uniform)))
    if uncovered:
        raise ValueError(
            f"The prior does not cover the parameters {uncovered}. A dict must name each one, and "
            "'he' and 'torch' need a fan-in, which only linear, convolutional and "
            "attention layers have. Give each a standard deviation in a dict, or freeze it."
        )
    if not shapes:
        raise ValueError(
            "The module has no parameter to sample: none is chosen, or requires a gradient."
        )
    centres, scales, uniforms = map(np.concatenate, zip(*columns, strict=True))
    partly = {name: mask for name in shapes if (mask := masks[name]) is not None}
    return Prior(list(shapes), list(shapes.values()), centres, scales, uniforms, tables, partly)


def _choice(prior: Any, names: list[str]) -> Any:
    """Return the prior of one parameter, which has several names if it is tied; or None."""
    given = [prior[n] for n in names if n in prior] if isinstance(prior, Mapping) else [prior]
    if any(each is not given[0] and repr(each) != repr(given[0]) for each in given):
        raise ValueError(f"The parameters {names} are tied, but the prior differs between them.")
    choice = given[0] if given else None
    if isinstance(choice, Real) or (isinstance(choice, torch.Tensor) and not choice.ndim):
        size = choice.item() if isinstance(choice, torch.Tensor) else choice
        size = check_real("The prior's standard deviation", size, 0, strict=True)
        return distributions.Normal(0.0, torch.tensor(size, dtype=torch.float64))
    named = isinstance(choice, str) and choice in ("he", "torch")
    if given and not (named or isinstance(choice, distributions.Distribution)):
        raise ValueError(f"prior must be {KINDS}, or a dict of these, got {choice!r}.")
    return choice


def _fan_in(owner: nn.Module, name: str) -> int:
    """Return 0 if there is none. A bias takes that of the weight whose name it shares."""
    weight = getattr(owner, name.removesuffix("_orig").replace("bias", "weight"), None)
    if name == "in_proj_bias":
        return int(getattr(owner, "embed_dim", 0))
    sound = "weight" in name or "bias" in name
    sound &= isinstance(owner, WEIGHTED) and not name.endswith(("_g", "_v"))  # weight_norm's
    return math.prod(weight.shape[1:]) if sound and weight is not None and weight.ndim > 1 else 0


def _named(name: str, fan_in: int) -> Any:
    if not fan_in:
        return None
    size = torch.tensor(fan_in**-0.5, dtype=torch.float64)
    if name == "he":
        return distributions.Normal(0.0, size * math.sqrt(2))
    return distributions.Uniform(-size, size)


def _entries(name: str, law: Any, shape: tuple[int, ...]) -> tuple[Array, Array, bool, Any]:
    """Return flat centres and scales, whether they are a uniform's, and any table."""

    def flat(values: torch.Tensor) -> Array:
        try:
            return np.broadcast_to(values.detach().cpu().double().numpy(), shape).ravel()
        except ValueError:
            raise ValueError(
                f"The prior of {name!r} has the shape {tuple(values.shape)}, not {shape}."
            ) from None

    while isinstance(law, distributions.Independent):
        law = law.base_dist
    if type(law) is distributions.Normal:
        return flat(law.loc), flat(law.scale), False, None
    if type(law) is distributions.Uniform:
        low, high = flat(law.low), flat(law.high)
        return (high + low) / 2, (high - low) / 2, True, None
    if law.support.is_discrete or law.event_shape or law.batch_shape.numel() > 1:
        raise ValueError(
            f"The prior of {name!r} must be a continuous distribution of one number, got {law!r}. "
            "Only a Normal or a Uniform may differ from entry to entry."
        )
    return np.zeros(math.prod(shape)), np.ones(math.prod(shape)), False, _quantiles(name, law)


@np.errstate(all="ignore")
def _quantiles(name: str, law: Any) -> Array:
    """Integrate the density from both ends, in logarithms, so that far tails stay accurate."""
    if type(law) is distributions.TransformedDistribution:  # whose stated support may be too wide
        table = torch.tensor(_quantiles(name, law.base_dist))
        table = distributions.ComposeTransform(law.transforms)(table).detach().ravel()
        return np.sort(table.clamp(-LARGEST, LARGEST).numpy())
    support = getattr(law.support, "base_constraint", law.support)
    stretch = distributions.biject_to(support)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        draws = stretch.inv(law.sample((1000,))).double().ravel()
        low, middle, high = draws.quantile(draws.new_tensor([0.4, 0.5, 0.6]))
        grid = middle + (high - low) * torch.linspace(-25, 25, GRID_SIZE).to(draws).sinh()
        grid = grid[support.check(stretch(grid)) & stretch(grid).isfinite()]
        values = stretch(grid)
        log_density = law.log_prob(values) + stretch.log_abs_det_jacobian(grid, values)
    kept = log_density.isfinite()
    grid, values, log_density = (each[kept].cpu().numpy() for each in (grid, values, log_density))
    cells = np.logaddexp(log_density[1:], log_density[:-1]) + np.log(np.diff(grid) / 2)
    below, above = np.logaddexp.accumulate(cells), np.logaddexp.accumulate(cells[::-1])[::-1]
    if not abs(below[-1]) < 1e-3:
        raise ValueError(f"The density of the prior of {name!r} could not be integrated to 1.")
    below, above = below[:-1] - below[-1], above[1:] - below[-1]
    states = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
    # The table is linear between its knots, so it cannot follow a density that dips between two.
    knots = np.linspace(-TABLE_REACH, TABLE_REACH, TABLE_SIZE)
    table, inner = np.interp(knots, states, values[1:-1]), log_density[1:-1]
    rims = np.interp(knots, states, inner)
    after = np.clip(np.searchsorted(knots, states), 1, TABLE_SIZE - 1)
    if np.any((inner < np.minimum(rims[after - 1], rims[after]) - DEEPEST_DIP) & (abs(states) < 8)):
        raise ValueError(
            f"The prior of {name!r} has a gap between its modes, which gradient moves cannot "
            "cross. Use one whose modes overlap."
        )
    return table


class ParameterMap:
    """A prior on a device: it turns a state into parameters, differentiably."""

    def __init__(self, prior: Prior, module: nn.Module, like: torch.Tensor) -> None:
        self.shapes = dict(zip(prior.names, prior.shapes, strict=True))
        present = dict(module.named_parameters())
        self.parts = {
            name: (
                present[name].detach().flatten(),
                like.new_tensor(np.flatnonzero(mask), dtype=torch.int64),
            )
            for name, mask in prior.masks.items()
        }
        self.sizes = [
            len(self.parts[n][1]) if n in self.parts else math.prod(shape)
            for n, shape in self.shapes.items()
        ]
        self.centres, self.scales = like.new_tensor(prior.centres), like.new_tensor(prior.scales)
        self.uniform = like.new_tensor(prior.uniform).bool() if prior.uniform.any() else None
        self.tables = {name: [*map(like.new_tensor, pair)] for name, pair in prior.tables.items()}
        for table, _ in self.tables.values():  # rounding must not reach the ends of the support
            table.clamp_(table[0].nextafter(table[-1]), table[-1].nextafter(table[0]))

    def check_reach(self, states: torch.Tensor) -> None:
        for name, piece in zip(self.shapes, torch.split(states, self.sizes, 1), strict=True):
            if name in self.tables and piece.abs().max() > TABLE_REACH - 1:
                raise ValueError(
                    f"The data pull {name!r} over 400 nats into the tail of its prior, further "
                    "than this kind of prior is tabulated. Widen it, or use a normal one."
                )

    def __call__(self, state: torch.Tensor) -> dict[str, torch.Tensor]:
        if self.uniform is not None:
            state = torch.where(self.uniform, torch.erf(state * math.sqrt(0.5)), state)
        pieces = torch.split(self.centres + self.scales * state, self.sizes)
        flat = dict(zip(self.shapes, pieces, strict=True))
        for name, (table, shift) in self.tables.items():
            step = 2 * TABLE_REACH / (TABLE_SIZE - 1)
            places = flat[name].nan_to_num().clamp(-TABLE_REACH, TABLE_REACH - step) / step
            below = places.detach().floor()
            index = below.long() + TABLE_SIZE // 2
            low, high = (
                table.gather(0, index),
                table.gather(0, (index + 1).clamp(max=TABLE_SIZE - 1)),
            )
            flat[name] = low + (places - below) * (high - low) + shift
        for name, (whole, places) in self.parts.items():
            flat[name] = whole.scatter(0, places, flat[name])
        return {name: values.reshape(self.shapes[name]) for name, values in flat.items()}
