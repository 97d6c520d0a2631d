"""The density of states as curves."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator

from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk._validation.pipelines import final_step, last_step
from dostk.dos import (
    DensityOfStates,
    ExactDoS,
    ExpectationPropagationDoS,
    SystemDoS,
    TorchDoS,
    WangLandauDoS,
)
from dostk.plotting._canvas import (
    BAND_IN_ERRORS,
    Panels,
    curve_style,
    explain,
    finish,
    get_axes,
    keep_in_view,
    listed,
    literal,
    shade,
    styled,
    whole_ticks,
)
from dostk.theory import replica_entropy

MOST_LEVELS_WITH_MARKERS, MOST_BRIDGED = 60, 2
DOUBTFUL_ERROR = 0.5
NOT_CONVERGED = " (not converged)"
TOO_LOW = "probably too low"
MARK_STYLES = ("--", ":", "-.", "-")
ENERGY_TITLES = {
    "errors": "errors E",
    "weighted_errors": "weighted errors E",
    "hinge": "hinge loss E",
    "log_loss": "log loss E",
    "squared_error": "squared error E",
    "loss": "loss E",
    "energy": "energy E",
}


class DensityOfStatesDisplay:
    """Probability and entropy against the energy, with bands of two standard errors.

    Levels that an unfinished run has not measured are marked with crosses, or with triangles that
    point up if annealing has probably left them too low. An approximation is dashed. The
    legend names all three. Where bins differ in width, it draws the density: a bin over its width.

    Parameters
    ----------
    dos : DensityOfStates or list of them
        The results to overlay.
    name : str, list of str or None, default=None
        Their names in the legend.
    marks : dict or None, default=None
        Energies to mark with a vertical line, by name; see ``energy_of``.

    Attributes
    ----------
    ax_ : Axes or ndarray of two Axes
        Where it drew.
    figure_ : Figure
        Their figure.
    lines_ : list of Line2D
        The curves, panel by panel.

    Examples
    --------
    >>> from dostk import ExactDoS
    >>> from dostk.datasets import make_teacher
    >>> from dostk.plotting import DensityOfStatesDisplay
    >>> models = [ExactDoS().fit(*make_teacher(n, 15, random_state=0)) for n in (10, 20)]
    >>> display = DensityOfStatesDisplay.from_estimator(models, name=["10 rows", "20 rows"])
    >>> len(display.ax_), len(display.lines_)
    (2, 4)
    """

    def __init__(
        self,
        dos: DensityOfStates | Sequence[DensityOfStates],
        *,
        name: str | Sequence[str] | None = None,
        marks: Mapping[str, float] | None = None,
    ) -> None:
        self.dos = dos
        self.name = name
        self.marks = marks

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        name: str | Sequence[str] | None = None,
        marks: Mapping[str, float] | None = None,
        ax: Panels = None,
        kind: str | None = None,
        **line_style: Any,
    ) -> Self:
        """Draw a fitted estimator or pipeline, or a list of them; see :meth:`plot`."""
        return cls(curve_of(estimator), name=names_of(estimator, name), marks=marks).plot(
            ax=ax, kind=kind, **line_style
        )

    def plot(
        self,
        ax: Panels = None,
        *,
        kind: str | None = None,
        per_weight: bool = False,
        theory: str | None = None,
        **line_style: Any,
    ) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes, pair of Axes or None, default=None
            Pass another display's ``ax_`` to overlay.
        kind : {"both", "probability", "entropy", "log_probability"} or None, default=None
            None is "entropy" on a single given Axes, and otherwise "both".
        per_weight : bool, default=False
            Whether to divide entropies by the number of weights N, and errors by that of rows P.
        theory : {"random", "teacher"} or None, default=None
            Adds the replica curve of a ±1 perceptron with such labels, as far as it holds.
        **line_style
            Passed to ``Axes.plot``. A list, as in ``linestyle=["-", ":"]``, has one for each curve.

        Returns
        -------
        self
            The display.
        """
        check_option("kind", kind, ("both", "probability", "entropy", "log_probability", None))
        kind = kind or ("entropy" if ax is not None and len(listed(ax)) == 1 else "both")
        kinds = ["probability", "entropy"] if kind == "both" else [kind]
        results, names = named_results(self.dos, self.name)
        check_option("theory", theory, ("random", "teacher", None))
        self.ax_, self.lines_ = get_axes(ax, len(kinds)), []
        for axes, quantity in zip(np.ravel(self.ax_), kinds, strict=True):
            shown = [axes.dataLim.intervaly.copy()]
            dense = any(map(_has_uneven_bins, results)) or "density" in axes.get_ylabel()
            for number, (dos, name) in enumerate(zip(results, names, strict=True)):
                points = _points(dos, quantity, _divisors(dos, per_weight), dense)
                self.lines_.append(
                    _draw(axes, dos, points, label_of(dos, name) | line_style, number)
                )
                shown += [_to_show(points, quantity), np.zeros(int(quantity == "probability"))]
            keep_in_view(axes, np.concatenate(shown))
            if theory is not None and quantity != "probability":
                _draw_theory(axes, results, quantity, per_weight, theory)
            for (label, energy), dashes in zip((self.marks or {}).items(), cycle(MARK_STYLES)):
                place = energy / _divisors(results[0], per_weight)[0]
                axes.axvline(place, color="0.2", ls=dashes, linewidth=1, label=literal(label))
            _name_axes(axes, results[0].quantity, quantity, per_weight, dense)
            finish(axes, legend=quantity == kinds[-1])
        self.figure_ = axes.figure
        return self


def label_of(dos: DensityOfStates, name: str | None) -> dict[str, Any]:
    label = None if name is None else literal(name)
    if dos.approximate:
        return {"label": f"{label} (approximate)" if label else "approximate"}
    if np.isinf(dos.entropy_se).any() and NOT_CONVERGED[2:-1] not in (label or ""):
        return {"label": f"{label}{NOT_CONVERGED}" if label else NOT_CONVERGED[2:-1]}
    return {} if label is None else {"label": label}


def _divisors(dos: DensityOfStates, per_weight: bool) -> tuple[float, float]:
    """Return what the energy and the entropy are divided by. A loss is a mean already."""
    if not per_weight:
        return 1, 1
    total = dos.energies[-1] if dos.bin_edges is None else dos.bin_edges[-1]
    sizes = {"errors": total, "weighted_errors": total, "energy": dos.n_weights}
    return sizes.get(dos.quantity, 1), dos.n_weights


def _name_axes(ax: Axes, energy: str, quantity: str, per_weight: bool, dense: bool) -> None:
    noun, unit = "states" if energy == "energy" else "networks", " / N" * per_weight
    titles = {
        "probability": f"fraction of all {noun}",
        "entropy": f"entropy S(E){unit}, nats",
        "log_probability": f"ln(fraction of all {noun}){unit}",
    }
    if dense:
        titles = {"probability": "probability density"} | {
            name: f"ln(density of {what} in E){unit}"
            for name, what in (("entropy", noun), ("log_probability", "probability"))
        }
    divisor = {"errors": " / P", "weighted_errors": " / total weight", "energy": " / N"}
    ax.set(xlabel=ENERGY_TITLES[energy] + divisor.get(energy, "") * per_weight)
    ax.set(ylabel=titles[quantity])
    if energy == "errors" and not per_weight:
        whole_ticks(ax.xaxis)


def _draw_theory(
    ax: Axes, results: list[DensityOfStates], quantity: str, per_weight: bool, labels: str
) -> None:
    rates = np.sin(np.linspace(0, np.pi / 2, 81)) ** 2
    drawn: set[object] = set()
    for dos in results:
        n_rows, n = len(dos.energies) - 1, dos.n_weights
        if dos.quantity != "errors" or not np.isclose(dos.log_volume, n * np.log(2)):
            raise ValueError("theory is for the plain errors of a perceptron with ±1 weights.")
        if (case := round(n_rows / n, 2) if per_weight else (n_rows, n)) in drawn:
            continue
        entropy, valid = replica_entropy(n_rows / n, labels, rates, return_valid=True)
        values = np.where(valid, entropy - np.log(2) * (quantity != "entropy"), np.nan)
        across, up = _divisors(dos, per_weight)
        label = None if drawn else f"replica theory, {labels} labels"
        ax.plot(rates * n_rows / across, values * n / up, ":", color="black", label=label)
        drawn.add(case)


def named_results(dos: Any, names: Any) -> tuple[list[DensityOfStates], list[str | None]]:
    results = [dos] if isinstance(dos, DensityOfStates) else list(dos)
    if names is None or isinstance(names, str):
        names = [names, *[None] * (len(results) - 1)]
    if len(names) != len(results):
        raise ValueError(f"There are {len(results)} results, but {len(names)} names.")
    return results, list(names)


def names_of(models: Any, names: Any) -> Any:
    """Add to the names of those that have not converged, whose curves may look sound."""
    listed = models if isinstance(models, list | tuple) else [models]
    steps = [last_step(model) for model in listed]
    if all(step.converged_ for step in steps):
        return names
    return [
        name if step.converged_ else f"{name}{NOT_CONVERGED}" if name else NOT_CONVERGED[2:-1]
        for step, name in zip(steps, named_results(curve_of(listed), names)[1], strict=True)
    ]


def curve_of(model: BaseEstimator) -> Any:
    """Return the entropy over the energy alone, of a fitted estimator or pipeline, or of each."""
    if isinstance(model, list | tuple):
        return [curve_of(each) for each in model]
    kinds: Any = WangLandauDoS, ExactDoS, SystemDoS, TorchDoS, ExpectationPropagationDoS
    dos = final_step(model, kinds, "estimator of a density of states").dos_
    return getattr(dos, "marginal", dos)


class _Points(NamedTuple):
    found: Array  # the numbers of the levels
    places: Array
    values: Array  # the middle, the lower end and the upper end
    se: Array


def _has_uneven_bins(dos: DensityOfStates) -> bool:
    widths = np.diff([] if dos.bin_edges is None else dos.bin_edges[:-1])
    return not np.allclose(widths, widths[:1], rtol=0.01, atol=0)


def _points(
    dos: DensityOfStates, quantity: str, divisors: tuple[float, float], dense: bool
) -> _Points:
    found = np.isfinite(dos.entropy)
    logs = dos.entropy if quantity == "entropy" else dos.log_probability
    widths = np.ones(len(found)) if dos.bin_edges is None else np.diff(dos.bin_edges)
    if len(found) > 2 and not dense:
        # A last bin that takes in a whole tail would stand out as a peak.
        found[-1] &= widths[-1] < 1.5 * widths[-2]
    se = dos.entropy_se[found]
    values = logs[found] + np.outer([0, -1, 1], BAND_IN_ERRORS * np.where(np.isfinite(se), se, 0))
    shift = np.log(widths[found] / divisors[0]) if dense and dos.bin_edges is not None else 0
    if quantity == "probability":
        values = np.exp(np.minimum(values, 0) - shift)
    else:
        values = (values - shift) / divisors[1]
    return _Points(np.flatnonzero(found), dos.energies[found] / divisors[0], values, se)


def _to_show(points: _Points, quantity: str) -> Array:
    """Neither the bands of a few doubtful levels set the scale, nor spikes of probability."""
    values, sound = points.values, ~(points.se > DOUBTFUL_ERROR)
    if not len(sound) or sound.mean() <= 0.75:
        return values.ravel()
    measured = np.isfinite(points.se) | (quantity != "probability")
    return np.r_[values[:, sound].ravel(), values[0, measured]]


def _draw(
    ax: Axes, dos: DensityOfStates, points: _Points, style: dict[str, Any], number: int
) -> Line2D:
    # A line would bridge empty levels. It skips a few, and is left out if most are empty.
    skipped, count = np.diff(points.found) - 1, len(points.found)
    scattered = skipped.sum() > count
    sparse = count <= MOST_LEVELS_WITH_MARKERS * np.clip(np.count_nonzero(skipped), 1, 5)
    defaults: dict[str, Any] = {"linewidth": 1.2}
    if scattered:
        defaults["linestyle"] = ""
    elif dos.approximate:
        defaults |= {"marker": "", "linestyle": "--"}
    breaks = np.flatnonzero((skipped > MOST_BRIDGED) & ~scattered) + 1
    places, middle, low, high = (
        np.insert(each, breaks, np.nan) for each in (points.places, *points.values)
    )
    style = curve_style(ax, styled(defaults, style), number, bool(scattered or sparse))
    (line,) = ax.plot(places, middle, **style)
    if not scattered:
        shade(ax, places, low, high, line.get_color())
    elif np.any(low < high):
        ax.vlines(places, low, high, color=line.get_color(), alpha=0.5)
        explain(ax)
    if (doubtful := np.isinf(points.se)).any():
        marker, label = ("x", "no error bar") if dos.probably_too_low is None else ("^", TOO_LOW)
        marks = points.places[doubtful], points.values[0, doubtful]
        ax.scatter(*marks, s=20, marker=marker, color=line.get_color())
        explain(ax, label, marker=marker, linestyle="")
    return line
