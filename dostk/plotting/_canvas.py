"""Figures, axes and text, as all Displays need them."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cbook import normalize_kwargs
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from dostk._io.files import PathLike, atomic_write
from dostk._simd.arrays import Array
from dostk._validation.checks import printable

PANEL_INCHES = (4.6, 3.5)
MOST_HEADROOM_STEPS = 6
STEPS = [1, 2, 5, 10]
BAND_IN_ERRORS = 2
BAND = f"± {BAND_IN_ERRORS} standard errors"
# Dashes, marker and its size. Dots, crosses and upward triangles are kept for what is in doubt.
CURVE_STYLES = [
    ("-", ".", 5),
    ("--", "s", 3),
    ("-.", "v", 3.5),
    ((0, (8, 2)), "D", 2.8),
    ((0, (3, 1, 1, 1, 1, 1)), "P", 4),
]
LEGEND: dict[str, Any] = {
    "edgecolor": "none",
    "framealpha": 0.9,
    "fontsize": "small",
    "handlelength": 2.6,
}
LIST_STYLES = ("dashes", "markevery", "path_effects")

# What Displays that draw on the same axes share.
_STYLES: WeakKeyDictionary[Axes, Iterator[tuple[Any, str, float]]] = WeakKeyDictionary()
_KEYS: WeakKeyDictionary[Axes, dict[str, Line2D]] = WeakKeyDictionary()

Panel = Axes  # for code outside this package, which does not import matplotlib
# The axes that a Display is given to draw on: one, several, or None for a new figure.
Panels = Axes | Sequence[Axes] | Array | None


def panels(n_rows: int = 1, n_columns: int = 1, size: tuple[float, float] = PANEL_INCHES) -> Any:
    """Return a grid of axes on a new figure that pyplot knows nothing of and no window shows."""
    figure = Figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
    return figure.subplots(n_rows, n_columns)


def save_png(axes: Any, path: PathLike) -> None:
    with atomic_write(path) as file:
        np.ravel(axes)[0].figure.savefig(file, format="png", dpi=130)


def listed(ax: Panels) -> Array:
    return np.ravel(np.asarray(ax, dtype=object))


def get_axes(ax: Panels, count: int = 1, n_columns: int | None = None) -> Any:
    """Return ``count`` axes, as an array if several: those given, or a new pyplot figure's."""
    if ax is None:
        import matplotlib.pyplot as plt

        n_columns = n_columns or count
        n_rows = -(-count // n_columns)
        size = PANEL_INCHES[0] * n_columns, PANEL_INCHES[1] * n_rows
        ax = plt.subplots(n_rows, n_columns, figsize=size, layout="constrained")[1]
        for spare in listed(ax)[count:]:
            spare.remove()
        ax = listed(ax)[:count]
    axes = listed(ax)
    if len(axes) != count:
        raise ValueError(f"ax must hold {count} axes, got {len(axes)}.")
    return axes if count > 1 else axes[0]


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics, or hiding it for its ``_``."""
    escaped = printable(text).replace("$", r"\$")
    return "\u200b" + escaped if escaped.startswith("_") else escaped


def styled(
    defaults: dict[str, Any], style: dict[str, Any], artist: type[Artist] = Line2D
) -> dict[str, Any]:
    """Let a user's style override the defaults, under any of matplotlib's names for them."""
    return normalize_kwargs(defaults, artist) | normalize_kwargs(style, artist)


def curve_style(
    ax: Axes, style: dict[str, Any], number: int = 0, marked: bool = False
) -> dict[str, Any]:
    """Give each curve on these axes its own dashes and marker, so that they differ in print.

    ``style`` overrides them. A list in it has an entry for each curve; this one is ``number``.
    """
    dashes, marker, size = next(_STYLES.setdefault(ax, cycle(CURVE_STYLES)))
    own = {
        name: value[number % len(value)] if _is_by_curve(name, value) else value
        for name, value in style.items()
    }
    return styled({"linestyle": dashes, "marker": marker * marked, "markersize": size}, own)


def _is_by_curve(name: str, value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and name not in LIST_STYLES and not is_color_like(value)


def draw_band(ax: Axes, places: Array, values: Array, se: Array, style: dict[str, Any]) -> Line2D:
    """Draw a curve with its band, and dot it where it has no error bar."""
    doubtful = np.isinf(se)
    (line,) = ax.plot(places, np.where(doubtful, np.nan, values), **style)
    colour, half_width = line.get_color(), BAND_IN_ERRORS * np.where(doubtful, np.nan, se)
    shade(ax, places, values - half_width, values + half_width, colour)
    if doubtful.any():
        joined = np.convolve(doubtful, np.ones(3))[1:-1] > 0
        ax.plot(places, np.where(joined, values, np.nan), ":", color=colour)
        explain(ax, "no error bar", linestyle=":")
    return line


def shade(ax: Axes, places: Array, low: Array, high: Array, colour: Any) -> None:
    ax.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
    if np.any(low < high):
        explain(ax, BAND, linewidth=7, alpha=0.4, solid_capstyle="butt")


def explain(ax: Axes, label: str = BAND, **style: Any) -> None:
    """Add an entry for all curves to the end of the legend, once. By default, it is a bar."""
    look = style or {"marker": "|", "markersize": 9, "linestyle": ""}
    _KEYS.setdefault(ax, {}).setdefault(label, Line2D([], [], color="0.4", **look))


def keep_in_view(ax: Axes, values: ArrayLike) -> None:
    """Scale y to these values alone. Unlike a limit, that leaves room for axes which share it."""
    if len(finite := np.ravel(values)[np.isfinite(values).ravel()]):
        ax.dataLim.intervaly = finite.min(), finite.max()
        ax.autoscale_view()


class _RoomyTicks(MaxNLocator):
    """As many ticks as have room for their labels side by side."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        for count in range(8, 0, -1):
            self.set_params(nbins=count)
            ticks = np.asarray(super().__call__())
            places = axis.get_transform().transform([low, high, *ticks[ticks >= low]])
            widest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            # The space is counted in labels of five characters.
            room = 5 * axis.get_tick_space() * np.diff(places[2:]).min(initial=np.inf)
            if room >= (widest + 1.5) * (places[1] - places[0]):
                break
        return ticks


def whole_ticks(*axes: Axis) -> None:
    for axis in axes:
        kind = _RoomyTicks if isinstance(axis, XAxis) else MaxNLocator
        axis.set_major_locator(kind("auto", integer=True, steps=STEPS, min_n_ticks=1))


def _space_ticks(ax: Axes) -> None:
    low, high = sorted(ax.get_xlim())
    if ax.get_xscale() == "log" and high < 30 * low:
        # matplotlib would label the minor ticks too, each with its power of ten.
        wide = high > 4 * low
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if wide else _RoomyTicks(steps=STEPS))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif isinstance(ax.xaxis.get_major_locator(), AutoLocator):
        ax.xaxis.set_major_locator(_RoomyTicks(steps=STEPS))


def finish(ax: Axes, legend: bool = True, **style: Any) -> None:
    """Space the ticks, and put the legend where it covers no data, making room if need be."""
    _space_ticks(ax)
    handles, labels = ax.get_legend_handles_labels()
    keys = _KEYS.get(ax, {})
    if not (legend and (handles or keys)):
        return
    # No room avoids a vertical mark, so the legend has a backing.
    box = ax.legend([*handles, *keys.values()], [*labels, *keys], **LEGEND | style)
    for _ in range(MOST_HEADROOM_STEPS):
        ax.get_ylim()  # applies any autoscaling that is due
        if not _covers_data(ax, box.get_window_extent().transformed(ax.transData.inverted())):
            return
        corner = ax.transData.inverted().transform(ax.transAxes.transform((0, 1.12)))
        ax.update_datalim([corner], updatex=False)
        ax.set_ylim(top=corner[1], auto=None)


def _covers_data(ax: Axes, box: Bbox) -> bool:
    rules = [line for line in ax.lines if line.get_transform() is ax.get_yaxis_transform()]
    if any(box.containsy(np.asarray(rule.get_ydata())[0]) for rule in rules):
        return True
    paths = [line.get_path() for line in ax.lines if line.get_transform() is ax.transData]
    paths += [bar.get_path().transformed(bar.get_patch_transform()) for bar in ax.patches]
    for each in ax.collections:
        scattered = each.get_offset_transform() is ax.transData
        if scattered and box.count_contains(each.get_offsets()):
            return True
        paths += [] if scattered else each.get_paths()
    return any(len(path) and path.intersects_bbox(box, filled=False) for path in paths)
