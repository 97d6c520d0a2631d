"""Figures, axes and text, as all Displays need them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from dostk._io.files import PathLike, atomic_write
from dostk._simd.arrays import Array
from dostk._validation.checks import printable

PANEL_INCHES = (4.6, 3.5)
MOST_HEADROOM_STEPS = 6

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


def whole_ticks(*axes: Axis) -> None:
    for axis in axes:
        # Long numbers side by side would collide.
        crowded = isinstance(axis, XAxis) and np.abs(axis.get_view_interval()).max() >= 1000
        count: Any = 5 if crowded else "auto"
        axis.set_major_locator(MaxNLocator(count, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def show_legend(ax: Axes, **style: Any) -> None:
    """Put the legend where it covers no data, and make room above the data if there is none."""
    if not ax.get_legend_handles_labels()[0]:
        return
    # No room avoids a vertical mark, so the legend has a backing.
    legend = ax.legend(**{"edgecolor": "none", "framealpha": 0.9, "fontsize": "small"} | style)
    for _ in range(MOST_HEADROOM_STEPS):
        ax.get_ylim()  # applies any autoscaling that is due
        box = legend.get_window_extent().transformed(ax.transData.inverted())
        if not _covers_data(ax, box):
            return
        top = ax.transAxes.transform((0, 1.15))
        ax.set_ylim(top=ax.transData.inverted().transform(top)[1], auto=None)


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
