"""``dostk layers``."""

import argparse
import math
import warnings

import numpy as np

from dostk import StackedRBM, save
from dostk._io.files import write_csv
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int
from dostk.cli import _common
from dostk.cli._common import Commands
from dostk.plotting import FiltersDisplay, LayerReportDisplay, LearningCurvesDisplay, SamplesDisplay
from dostk.plotting._canvas import panels, save_png
from dostk.representation import layer_report, summarize_report
from dostk.representation._summary import MEASURES

FILES = ["stack.npz", "stack.png", "report.csv", "report.png"]
STACK_FLAGS = ("method", "n_gibbs_steps", "learning_rate", "batch_size", "centered", "propagate")
IMAGE_THRESHOLD = 127


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "layers", help="train a deep belief network and measure its layers"
    )
    _common.add_data_flags(parser)
    add = parser.add_argument_group("the stack; see StackedRBM").add_argument
    add("--n-samples", type=int, metavar="N", help="use the first N rows")
    add("--image-shape", nargs=2, type=int, metavar=("HEIGHT", "WIDTH"), help="for stack.png")
    add("--hidden-layer-sizes", "--hidden", nargs="+", type=int, default=[256, 64], metavar="WIDTH")
    add("--n-updates", nargs="+", type=_common.integer_or_auto, default=["auto"], metavar="N")
    add("--method", choices=["pcd", "cd"])
    add("--n-gibbs-steps", type=int, metavar="K")
    add("--learning-rate", type=float, metavar="RATE")
    add("--batch-size", type=int, metavar="N")
    add("--centered", action=argparse.BooleanOptionalAction)
    add("--propagate", choices=["sample", "mean"])
    add("--binarize", metavar="THRESHOLD",
        help="or 'none' for probabilities (default: 0.5, and 127 for image sets)")  # fmt: skip
    _common.add_run_flags(parser)
    parser.set_defaults(run=run)


def _threshold(arguments: argparse.Namespace) -> float | None:
    if arguments.binarize is None:
        return IMAGE_THRESHOLD if arguments.dataset else 0.5
    try:
        return None if arguments.binarize.lower() == "none" else float(arguments.binarize)
    except ValueError:
        raise ValueError(
            f"--binarize takes a number or 'none', got {arguments.binarize!r}."
        ) from None


def _image_shape(X: Array, given: list[int] | None) -> tuple[int, int]:
    """A square number of features is an image only if they resemble their vertical neighbours."""
    n, side = X.shape[1], math.isqrt(X.shape[1])
    if given:
        if min(given) < 1 or math.prod(given) != n:
            raise ValueError(f"--image-shape {given[0]} {given[1]} does not fit {n} features.")
        return given[0], given[1]
    if side**2 != n or side < 4:
        return 1, n
    rows = X[:1000] - X[:1000].mean(axis=0)
    below, far, own = (np.mean(rows * np.roll(rows, lag, 1)) for lag in (side, (n + side) // 2, 0))
    return (side, side) if below - far > 0.2 * own else (1, n)


def run(arguments: argparse.Namespace) -> None:
    threshold = _threshold(arguments)
    X, _, _ = _common.read_data(arguments)
    if arguments.n_samples is not None:
        X = X[: check_int("--n-samples", arguments.n_samples, 1, len(X))]
    if arguments.dataset and threshold is None:
        X = X.astype("float32") / 255
    shape = _image_shape(X, arguments.image_shape)
    _common.prepare_output(arguments.out, FILES, [arguments.file])
    given = {name: getattr(arguments, name) for name in STACK_FLAGS}
    stack = StackedRBM(
        tuple(arguments.hidden_layer_sizes),
        n_updates=arguments.n_updates if len(arguments.n_updates) > 1 else arguments.n_updates[0],
        binarize=threshold,
        checkpoint_dir=arguments.checkpoint_dir,
        n_jobs=arguments.n_jobs,
        random_state=arguments.random_state,
        verbose=_common.on_terminal(),
        **{name: value for name, value in given.items() if value is not None},
    ).fit(X)
    model, picture, table, figure = (arguments.out / name for name in FILES)
    _common.print_start(stack)
    save(stack, model)
    axes = panels(1, 3, (4.6, 4.4))
    LearningCurvesDisplay.from_estimator(stack, ax=axes[0])
    FiltersDisplay.from_estimator(stack, image_shape=shape, ax=axes[1])
    SamplesDisplay.from_estimator(stack, image_shape=shape, ax=axes[2])
    axes[1].set_title("filters of layer 1")
    axes[2].set_title("generated samples")
    save_png(axes, picture)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (runs|is coded)")  # the fit has said so
        report = layer_report(stack, X, n_jobs=arguments.n_jobs, verbose=_common.on_terminal())
    write_csv(table, report)
    save_png(LayerReportDisplay(report).plot(panels(3, 3)).ax_, figure)
    print(f"{len(X):,} rows, {X.shape[1]} features; on subsets of 10 units, in nats per unit:")
    print("layer  units", *(f"{name:>16}" for name in MEASURES), sep="  ")
    summary = summarize_report(report)
    for row in summary:
        cells = (f"{row[f'{m}_subset']:.4f} +- {row[f'{m}_subset_se']:.4f}" for m in MEASURES)
        print(f"{row['layer']:>5}  {row['n_units']:>5}", *(f"{c:>16}" for c in cells), sep="  ")
    for row in summary:
        if row["cautions"]:
            print(f"layer {row['layer']}: {row['cautions']}")
    _common.print_written(arguments.out, FILES)
