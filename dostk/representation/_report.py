"""Every measure of every layer, beside its controls."""

import copy
import math
import warnings
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from dostk._binary.annealing import LARGEST_RELIABLE_ERROR
from dostk._binary.counts import count_rows, entropy_of, is_undersampled, unique_share
from dostk._binary.rows import check_bits
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_verbose, name_runs
from dostk._validation.pipelines import final_input, last_step
from dostk._validation.warning import warn
from dostk.exceptions import UndersampledWarning
from dostk.hfm import HierarchicalFeatureModel
from dostk.hfm._coupling import critical_distance
from dostk.hfm._theory import LN2
from dostk.ising import PairwiseIsing
from dostk.ising._estimator import MAX_SPINS
from dostk.ising._sampler import NOT_CROSSED
from dostk.rbm import StackedRBM
from dostk.representation._activations import activations, as_bits, is_torch
from dostk.representation._measures import (
    NORMS,
    interaction_strengths,
    plasticity,
    random_subsets,
    relevance,
    unit_entropies,
)
from dostk.representation._mixture import Mixture, draw_from_mixture

ORDERS = (1, 2, 3, 4)
# Below this many rows per state, the pseudocount shapes the interactions.
LEAST_COUNT = 10
GAUGES = {"": "greedy", "_sorted": "magnetization"}

Row = dict[str, Any]


def layer_report(
    stack: BaseEstimator,
    X: ArrayLike | None = None,
    *,
    retrain_on: ArrayLike | None = None,
    n_units: int = 10,
    n_subsets: int = 20,
    max_iter: int = 1000,
    max_pairwise_units: int = MAX_SPINS,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> list[Row]:
    """Measure each layer, and measure again under controls that show what a value means.

    Most measures come three times: as the thesis defines them; with the ending ``_shuffled``,
    after each column was shuffled on its own, which keeps the units' means and nothing else; and
    with ``_subset``, averaged over subsets of ``n_units`` units, which makes widths equal. The
    guide to layers defines the columns, and :func:`summarize_report` picks a few.

    Where the pairwise fit of a whole layer does not converge, what rests on it is NaN, and
    ``pairwise_note`` says why.

    Parameters
    ----------
    stack : StackedRBM, other network, Pipeline or list of array-like
        A fitted stack, whose states are drawn; any network that :func:`activations` takes, whose
        units are on above 0, or above 1/2 in a layer of probabilities; or binary activations, one
        array per layer.
    X : array-like of shape (n_samples, n_features) or None, default=None
        The rows whose hidden states are measured. A network needs it.
    retrain_on : array-like or None, default=None
        Other data. Copies of the stack go on training on it and on ``X``, which adds the columns
        ``plasticity_NORM`` and ``plasticity_NORM_same_data``.
    n_units : int, default=10
        The width of the subsets.
    n_subsets : int, default=20
        Their number.
    max_iter : int, default=1000
        The most iterations of each pairwise fit.
    max_pairwise_units : int, default=2000
        Wider layers get no pairwise fit as a whole. Those of some hundred units take most of a
        report's time.
    n_jobs : int or None, default=None
        The number of threads.
    random_state : int, RandomState, Generator or None, default=None
        None falls back on the stack's.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    list of dict
        One row per layer, ready for ``pandas.DataFrame``. Warnings name the layers whose
        divergences are undersampled or whose fits are doubtful.
    """
    check_int("n_units", n_units, 1, 20)
    check_int("n_subsets", n_subsets)
    check_int("max_iter", max_iter)
    check_int("max_pairwise_units", max_pairwise_units, n_units, MAX_SPINS)
    step = last_step(stack)
    model = step if isinstance(step, StackedRBM) else None
    is_network = isinstance(stack, BaseEstimator) or is_torch(stack)
    if not (is_network or (isinstance(stack, list | tuple) and stack)) or (
        retrain_on is not None and model is None
    ):
        raise ValueError(
            "stack must be a fitted StackedRBM or, without retrain_on, another network or a list "
            "of binary arrays, one per layer."
        )
    if is_network and X is None:
        raise ValueError("layer_report needs the rows X whose hidden states are to be measured.")
    rng = drawing_generator(random_state, getattr(step, "random_state", None), "report")
    if model is not None:
        X = final_input(stack, X)
        states = [H.view(bool) for H in model.sample_hidden(X, random_state=rng)]
    elif is_network:
        states = [as_bits(values) for values in activations(stack, cast(ArrayLike, X))]
    else:
        states = [check_bits(H, f"Layer {depth}") for depth, H in enumerate(stack, 1)]

    rows = []
    doubts: dict[str, list[int]] = {}
    with Progress("layer_report", check_verbose(verbose)) as progress:
        changes: list[Row] = [{}] * len(states)
        if model is not None and retrain_on is not None:
            progress.update(0, "retraining")
            changes = _plasticities(model, X, final_input(stack, retrain_on))
        widths = [bits.shape[1] for bits in states]
        for depth, bits in enumerate(states):
            progress.update(sum(widths[:depth]) / sum(widths), f"layer {depth + 1}/{len(states)}")
            mixture = None
            if model is not None:
                inputs = states[depth - 1] if depth else model._first_inputs(X)
                mixture = draw_from_mixture(model._layers()[depth], inputs, rng)
            pairwise = PairwiseIsing(max_iter=max_iter, n_jobs=n_jobs, random_state=rng)
            analysis = _Analysis(n_units, n_subsets, pairwise, max_pairwise_units, rng)
            rows.append({"layer": depth + 1, **analysis.row(bits, mixture), **changes[depth]})
            for doubt in analysis.doubts:
                doubts.setdefault(doubt, []).append(depth + 1)
        progress.update(1)
    for doubt, layers in doubts.items():
        warn(UndersampledWarning, f"Layer {name_runs(layers)}: {doubt}")
    return rows


def _plasticities(stack: StackedRBM, X: Any, other: ArrayLike | None) -> list[Row]:
    columns: dict[str, list[float]] = {}
    for ending, data in (("", other), ("_same_data", X)):
        after = copy.deepcopy(stack).set_params(warm_start=True, verbose=0).fit(data)
        columns |= {
            f"plasticity_{n}{ending}": plasticity(stack, after, norm=n).tolist() for n in NORMS
        }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class _Measures(NamedTuple):
    values: dict[str, float]
    errors: dict[str, float]  # of those that have one
    models: dict[str, Any]
    note: str  # why the pairwise model is None, if it is


class _Analysis:
    """The measures of one layer, and what is doubtful about them."""

    def __init__(
        self,
        n_units: int,
        n_subsets: int,
        pairwise: PairwiseIsing,
        max_pairwise_units: int,
        rng: np.random.Generator,
    ) -> None:
        self.n_units, self.n_subsets, self.rng = n_units, n_subsets, rng
        self.pairwise, self.max_pairwise_units = pairwise, max_pairwise_units
        self.doubts: list[str] = []

    def row(self, bits: Array, mixture: Mixture | None) -> Row:
        width, constant = bits.shape[1], np.count_nonzero(bits.all(axis=0) | ~bits.any(axis=0))
        row: Row = {"n_units": width, "constant_units": int(constant)}
        row["undersampled"] = is_undersampled(count_rows(bits))
        # The fits' own warnings would come hundreds of times; the columns and doubts stand in.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            measured, errors, models, note = self._measure(bits)
            shuffled_bits = self.rng.permuted(bits, axis=0)
            shuffled = self._measure(shuffled_bits)
            subsets = random_subsets(width, self.n_units, self.n_subsets, self.rng)
            parts = [self._measure(bits[:, units]) for units in subsets]
            for name, value in measured.items():
                values = [part.values[name] for part in parts]
                mean, se = _mean_and_error(values, width <= self.n_units)
                row |= {name: value, f"{name}_shuffled": shuffled.values[name]}
                if name in errors:  # the subsets share their rows, so theirs do not average out
                    se = math.hypot(se, np.mean([part.errors[name] for part in parts]))
                    row |= {
                        f"{name}_se": errors[name],
                        f"{name}_shuffled_se": shuffled.errors[name],
                    }
                row |= {f"{name}_subset": mean, f"{name}_subset_se": se}
            pairwise = models["pairwise"]
            row |= {"pairwise_converged": not note, "pairwise_note": note}
            row["kl_pairwise_se"] = pairwise.log_partition_se_ / width if pairwise else math.nan
            null = pairwise.sample(len(bits), n_steps=30) if pairwise else None
            row |= self._interactions({"": bits, "_shuffled": shuffled_bits, "_pairwise": null})
            if mixture is not None:
                row |= _from_mixture(mixture, models)
        row["subsets_undersampled"] = any(is_undersampled(count_rows(bits[:, k])) for k in subsets)
        least = np.minimum(bits.mean(axis=0), 1 - bits.mean(axis=0))
        rarest = len(bits) * np.median([least[units].prod() for units in subsets])
        row["control_note"] = _control_note(row, float(rarest))
        self._doubt(row)
        return row

    def _doubt(self, row: Row) -> None:
        if row["undersampled"]:
            self.doubts.append(
                "the divergences from counts are undersampled, with too few rows per pattern. "
                + (
                    "So are those of the subsets."
                    if row["subsets_undersampled"]
                    else "Read the _subset columns."
                )
            )
        if row.get("mixture_undersampled"):
            self.doubts.append("the mixture's entropy is near its cap, so it is undersampled too.")
        if row["pairwise_note"]:
            self.doubts.append(f"kl_pairwise is left out, because {row['pairwise_note']}.")
        if any(math.isinf(row[f"g{ending}"]) for ending in GAUGES):
            self.doubts.append("g is infinite, since units are constant.")

    def _measure(self, bits: Array) -> _Measures:
        counts, width = count_rows(bits), bits.shape[1]
        values = {
            "unique_share": unique_share(counts),
            "resolution": entropy_of(counts),
            "relevance": relevance(bits),
            "unit_entropy": float(unit_entropies(bits).mean()),
        }
        pairwise, note = self._fit_pairwise(bits)
        models: dict[str, Any] = {"pairwise": None if note else pairwise}
        errors = {}
        for ending, gauge in GAUGES.items():
            models[f"hfm{ending}"] = hfm = HierarchicalFeatureModel(gauge, random_state=0).fit(bits)
            for kind, g in ((ending, hfm.g_), (f"{ending}_in_sample", hfm.g_in_sample_)):
                values |= {f"g{kind}": g, f"critical_distance{kind}": critical_distance(width, g)}
            errors[f"g{ending}"] = hfm.g_se_
            errors[f"critical_distance{ending}"] = critical_distance(width, LN2 - hfm.g_se_)
        for name, model in models.items():
            score = math.nan if model is None else model.score(bits)
            values[f"kl_{name}"] = (-values["resolution"] - score) / width
        return _Measures(values, errors, models, note)

    def _fit_pairwise(self, bits: Array) -> tuple[PairwiseIsing, str]:
        model = copy.copy(self.pairwise)
        if bits.shape[1] > self.max_pairwise_units:
            return model, f"a pairwise model gets at most {self.max_pairwise_units:,} units"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            if model.fit(bits).converged_ and model.log_partition_se_ > LARGEST_RELIABLE_ERROR:
                return model, "ln Z of the pairwise model could not be measured"
        if any(NOT_CROSSED in str(each.message) for each in caught):
            return model, "the pairwise model's chains did not cross between its modes"
        return model, "" if model.converged_ else "the pairwise fit did not converge in max_iter"

    def _interactions(self, variants: dict[str, Array | None]) -> Row:
        seed = int(self.rng.integers(2**32))  # the same subsets for the layer and its controls
        options = {"n_units": self.n_units, "n_subsets": self.n_subsets, "random_state": seed}
        strengths = {
            ending: () if H is None else interaction_strengths(H, **options)
            for ending, H in variants.items()
        }
        return {
            f"interaction_{order}{ending}": float(values[order - 1])
            if order <= len(values)
            else math.nan
            for order in ORDERS
            for ending, values in strengths.items()
        }


def _mean_and_error(values: list[float], whole: bool) -> tuple[float, float]:
    """The error comes from the choice of subsets, so it is 0 for a layer taken ``whole``."""
    mean = sum(values) / len(values)
    if whole or len(values) < 2 or not math.isfinite(mean):
        return mean, 0.0 if whole else math.nan
    return mean, float(np.std(values, ddof=1)) / math.sqrt(len(values))


def _control_note(row: Row, rarest: float) -> str:
    """Name the measures of structure that shuffling raises, and the artefacts that can do that.

    ``rarest`` is the number of shuffled rows in the rarest state of a typical subset.
    """
    orders = [f"interaction_{order}" for order in ORDERS[1:]]
    names = ["kl_pairwise", *orders]
    above = [name for name in names if row[f"{name}_shuffled"] > row[name]]
    causes = {
        f"{row['constant_units']} constant units": row["constant_units"] > 0,
        "the pseudocount": bool(set(above) & set(orders)) and rarest < LEAST_COUNT,
        "undersampling": "kl_pairwise" in above and row["undersampled"],
    }
    blamed = " and ".join(cause for cause, holds in causes.items() if holds) or "noise"
    return f"shuffled exceeds {', '.join(above)}, through {blamed}" if above else ""


def _from_mixture(mixture: Mixture, models: dict[str, Any]) -> Row:
    n_draws, width = mixture.states.shape
    row = {
        "entropy_mixture": float(-mixture.log_probabilities.mean()),
        "entropy_mixture_se": float(mixture.log_probabilities.std() / math.sqrt(n_draws)),
        "entropy_cap": float(mixture.cap),
        "mixture_undersampled": bool(mixture.undersampled),
    }
    for name in ("pairwise", "hfm"):
        if models[name] is None:
            row |= dict.fromkeys([f"kl_{name}_mixture", f"kl_{name}_mixture_se"], math.nan)
            continue
        excess = (mixture.log_probabilities - models[name].score_samples(mixture.states)) / width
        se = excess.std() / math.sqrt(n_draws) if np.isfinite(excess).all() else math.inf
        se = math.hypot(se, getattr(models[name], "log_partition_se_", 0) / width)
        row |= {f"kl_{name}_mixture": float(excess.mean()), f"kl_{name}_mixture_se": se}
    return row
