"""Every measure of every layer, beside its controls."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dostk._binary.counts import count_rows, entropy_of, is_undersampled, unique_share
from dostk._binary.rows import check_bits
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._validation.checks import check_int, check_verbose, name_runs
from dostk._validation.pipelines import final_input, final_step
from dostk.hfm import HierarchicalFeatureModel
from dostk.ising import PairwiseIsing
from dostk.rbm import StackedRBM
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
GAUGES = {"": "greedy", "_sorted": "magnetization"}

Row = dict[str, Any]


def layer_report(
    stack: Any,
    X: ArrayLike | None = None,
    *,
    retrain_on: ArrayLike | None = None,
    n_units: int = 10,
    n_subsets: int = 20,
    max_iter: int = 300,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> list[Row]:
    """Measure each layer, and measure again under controls that show what a value means.

    Most measures come three times: as the thesis defines them; with the ending ``_shuffled``,
    after each column was shuffled on its own, which keeps the units' means and nothing else; and
    with ``_subset``, averaged over subsets of ``n_units`` units, which makes widths equal. The
    guide to layers lists the columns.

    Parameters
    ----------
    stack : StackedRBM, Pipeline or list of array-like
        A fitted stack; or binary activations of any network, one array per layer.
    X : array-like of shape (n_samples, n_features) or None, default=None
        The rows whose hidden states are measured. A stack needs it.
    retrain_on : array-like or None, default=None
        Other data. Copies of the stack go on training on it and on ``X``, which adds the columns
        ``plasticity_NORM`` and ``plasticity_NORM_same_data``.
    n_units : int, default=10
        The width of the subsets.
    n_subsets : int, default=20
        Their number.
    max_iter : int, default=300
        The most iterations of each pairwise fit.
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
    if not isinstance(stack, BaseEstimator):
        if not isinstance(stack, list | tuple) or not stack or retrain_on is not None:
            raise ValueError(
                "stack must be a fitted StackedRBM or, without retrain_on, a list of binary "
                "arrays, one per layer."
            )
        model, rng = None, drawing_generator(random_state, None, "report")
        states = [check_bits(H, f"Layer {depth}") for depth, H in enumerate(stack, 1)]
    else:
        model = final_step(stack, StackedRBM)
        if X is None:
            raise ValueError(
                "layer_report needs the rows X whose hidden states are to be measured."
            )
        X, rng = (
            final_input(stack, X),
            drawing_generator(random_state, model.random_state, "report"),
        )
        states = [H.view(bool) for H in model.sample_hidden(X, random_state=rng)]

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
            analysis = _Analysis(n_units, n_subsets, max_iter, n_jobs, rng)
            rows.append({"layer": depth + 1, **analysis.row(bits, mixture), **changes[depth]})
            for doubt in analysis.doubts:
                doubts.setdefault(doubt, []).append(depth + 1)
        progress.update(1)
    for doubt, layers in doubts.items():
        warnings.warn(f"Layer {name_runs(layers)}: {doubt}", UserWarning, stacklevel=2)
    return rows


def _plasticities(stack: StackedRBM, X: Any, other: Any) -> list[Row]:
    columns: dict[str, list[float]] = {}
    for ending, data in (("", other), ("_same_data", X)):
        after = copy.deepcopy(stack).set_params(warm_start=True, verbose=0).fit(data)
        columns |= {
            f"plasticity_{n}{ending}": plasticity(stack, after, norm=n).tolist() for n in NORMS
        }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class _Analysis:
    """The measures of one layer, and what is doubtful about them."""

    def __init__(
        self,
        n_units: int,
        n_subsets: int,
        max_iter: int,
        n_jobs: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.n_units, self.n_subsets, self.rng = n_units, n_subsets, rng
        self.pairwise = PairwiseIsing(max_iter=max_iter, n_jobs=n_jobs, random_state=rng)
        self.doubts: list[str] = []

    def row(self, bits: Array, mixture: Mixture | None) -> Row:
        # The fits' own warnings would come hundreds of times; the columns and doubts stand in.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            measured, models = self._measure(bits)
            shuffled_bits = self.rng.permuted(bits, axis=0)
            shuffled, _ = self._measure(shuffled_bits)
            subsets = random_subsets(bits.shape[1], self.n_units, self.n_subsets, self.rng)
            parts = [self._measure(bits[:, units])[0] for units in subsets]
            row: Row = {"n_units": bits.shape[1], "undersampled": is_undersampled(count_rows(bits))}
            for name, value in measured.items():
                subset = sum(part[name] for part in parts) / len(parts)
                row |= {name: value, f"{name}_shuffled": shuffled[name], f"{name}_subset": subset}
            row["pairwise_converged"] = models["pairwise"].converged_
            row["kl_pairwise_se"] = models["pairwise"].log_partition_se_ / bits.shape[1]
            null = models["pairwise"].sample(len(bits), n_steps=30)
            row |= self._interactions({"": bits, "_shuffled": shuffled_bits, "_pairwise": null})
            if mixture is not None:
                row |= _from_mixture(mixture, models)

        if row["undersampled"]:
            narrow = not any(is_undersampled(count_rows(bits[:, units])) for units in subsets)
            self.doubts.append(
                "the divergences from counts are undersampled, with too few rows per pattern. "
                + ("Read the _subset columns." if narrow else "So are those of the subsets.")
            )
        if mixture is not None and mixture.undersampled:
            self.doubts.append("the mixture's entropy is near its cap, so it is undersampled too.")
        if not row["pairwise_converged"]:
            self.doubts.append("the pairwise fit did not converge, so kl_pairwise is too high.")
        if row["kl_pairwise_se"] * bits.shape[1] > 0.5:
            self.doubts.append("ln Z of the pairwise model is unreliable; see kl_pairwise_se.")
        if any(math.isinf(row[f"g{ending}"]) for ending in GAUGES):
            self.doubts.append("g is infinite, since units are constant.")
        return row

    def _measure(self, bits: Array) -> tuple[dict[str, float], dict[str, Any]]:
        counts, width = count_rows(bits), bits.shape[1]
        values = {
            "unique_share": unique_share(counts),
            "resolution": entropy_of(counts),
            "relevance": relevance(bits),
            "unit_entropy": float(unit_entropies(bits).mean()),
        }
        models = {"pairwise": copy.copy(self.pairwise).fit(bits)}
        for ending, gauge in GAUGES.items():
            models[f"hfm{ending}"] = hfm = HierarchicalFeatureModel(gauge, random_state=0).fit(bits)
            values |= {f"g{ending}": hfm.g_, f"critical_distance{ending}": hfm.critical_distance_}
        for name, model in models.items():
            values[f"kl_{name}"] = (-values["resolution"] - model.score(bits)) / width
        return values, models

    def _interactions(self, variants: dict[str, Array]) -> Row:
        seed = int(self.rng.integers(2**32))  # the same subsets for the layer and its controls
        options = {"n_units": self.n_units, "n_subsets": self.n_subsets, "random_state": seed}
        strengths = {ending: interaction_strengths(H, **options) for ending, H in variants.items()}
        return {
            f"interaction_{order}{ending}": float(values[order - 1])
            if order <= len(values)
            else math.nan
            for order in ORDERS
            for ending, values in strengths.items()
        }


def _from_mixture(mixture: Mixture, models: dict[str, Any]) -> Row:
    n_draws, width = mixture.states.shape
    row = {
        "entropy_mixture": float(-mixture.log_probabilities.mean()),
        "entropy_mixture_se": float(mixture.log_probabilities.std() / math.sqrt(n_draws)),
        "entropy_cap": float(mixture.cap),
        "mixture_undersampled": bool(mixture.undersampled),
    }
    for name in ("pairwise", "hfm"):
        excess = (mixture.log_probabilities - models[name].score_samples(mixture.states)) / width
        se = excess.std() / math.sqrt(n_draws) if np.isfinite(excess).all() else math.inf
        se = math.hypot(se, getattr(models[name], "log_partition_se_", 0) / width)
        row |= {f"kl_{name}_mixture": float(excess.mean()), f"kl_{name}_mixture_se": se}
    return row
