"""``dostk dos``."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from dostk import (
    ExactDoS,
    ExpectationPropagationDoS,
    JointWangLandauDoS,
    WangLandauDoS,
    load,
    save,
)
from dostk._io.files import write_csv
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, index_labels, printable
from dostk.cli import _common, _network, _system
from dostk.cli._common import Commands
from dostk.cli._rows import Rows, prepare_rows
from dostk.cli._summary import (
    CURVE_FILES,
    DOS_FILES,
    FILES_BESIDE_DOS,
    OVERLAP_FILES,
    describe_fit,
    write_dos,
)
from dostk.dos import generalization_curve, overlaps
from dostk.plotting import GeneralizationCurveDisplay, OverlapDisplay
from dostk.plotting._canvas import panels, save_png

SAMPLER_FLAGS = (
    "tol",
    "rtol",
    "schedule",
    "energy_range",
    "value_range",
    "n_walkers",
    "n_windows",
    "max_steps",
    "max_time",
    "min_log_probability",
)
NOT_APPROXIMATE = (
    *(name for name in SAMPLER_FLAGS if name != "max_time"),
    *("hidden_layer_sizes", "layers", "loss", "bins", "exact", "overlaps", "joint", "reference"),
    "init",
)


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("dos", help="the density of states of a table, images or spins")
    _common.add_data_flags(parser)
    add = parser.add_argument_group("preparing the rows").add_argument
    add("--classes", nargs="+", metavar="LABEL", help="the classes to keep")
    add("--counts", nargs="+", type=int, metavar="N", help="the first N rows of each class")
    add("--resize", type=int, metavar="SIDE", help="shrink square images")
    add("--center", action=argparse.BooleanOptionalAction,
        help="for images: subtract one mean of all values (default: for --dataset)")  # fmt: skip
    add("--standardize", action="store_true", help="for tables: each column to mean 0, spread 1")

    _network.add_flags(parser)
    add = parser.add_argument_group("the estimator; see WangLandauDoS").add_argument
    add("--exact", action="store_true", help="enumerate; for small networks")
    add("--approximate", action="store_true", help="expectation propagation; for large perceptrons")
    add("--tol", type=float, help="the standard error to reach (default: 0.05)")
    add("--rtol", type=float, help="further error allowed, as a fraction of |ln P| (default: 0)")
    add("--schedule", choices=["adaptive", "anneal", "classic", "exact"],
        help="anneal: for deep spectra; exact: for few spins")  # fmt: skip
    add("--energy-range", nargs=2, type=_common.number, metavar=("LOW", "HIGH"))
    add("--bins", type=_common.integer_or_auto, metavar="N", help="for losses and real energies")
    add("--min-log-probability", type=float, metavar="NATS", help="the floor, such as -100")
    for name in ("--n-walkers", "--n-windows", "--max-steps"):
        add(name, type=_common.integer_or_auto, metavar="N")
    add("--max-time", type=float, metavar="SECONDS")
    add("--init", nargs="+", type=Path, metavar="RESULT", help="results whose networks are known")

    add = parser.add_argument_group("beyond the curve").add_argument
    add("--test", type=Path, metavar="FILE", help="test rows: adds the generalization curve")
    add("--test-size", type=int, metavar="N", help="the same, with N rows held out at random")
    add(
        "--overlaps",
        nargs="+",
        type=_common.number,
        metavar="E",
        help="overlaps of networks of these levels",
    )
    add("--n-pairs", type=int, default=100, metavar="N", help="pairs for --overlaps (default: 100)")
    add("--joint", choices=["test_errors", "distance"], type=lambda name: name.replace("-", "_"),
        help="the entropy over training errors and this")  # fmt: skip
    add("--value-range", nargs=2, type=int, metavar=("LOW", "HIGH"), help="on the axis of --joint")
    add("--reference", type=Path, metavar="RESULT", help="for distance: from this result's coefs_")
    _system.add_flags(parser)
    _common.add_run_flags(parser)
    parser.set_defaults(run=run, defaults=parser.get_default)


def run(arguments: argparse.Namespace) -> None:
    if arguments.ising is not None:
        _system.run(arguments)
    else:
        _common.refuse_flags(arguments, _system.OWN_FLAGS, "needs --ising")
        _count_networks(arguments)


def _count_networks(arguments: argparse.Namespace) -> None:
    model = _make_model(arguments)
    (X, y), test, weights = prepare_rows(arguments)
    options = _network.parameters(arguments, y)
    model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})
    with_curve = test is not None and arguments.joint != "test_errors" and not arguments.approximate
    files = DOS_FILES + CURVE_FILES * with_curve + OVERLAP_FILES * bool(arguments.overlaps)
    inputs = (arguments.file, arguments.test, arguments.reference, *(arguments.init or []))
    _common.prepare_output(arguments.out, files, inputs)
    check_int("--n-pairs", arguments.n_pairs)
    if arguments.loss == "errors" and weights is None and not arguments.class_weight:
        for energy in arguments.overlaps or []:
            check_int("Each level of --overlaps", energy, 0, len(y))
    if test is not None:
        index_labels(
            "The test set", test[1], np.unique(y if model.classes is None else model.classes)
        )

    if arguments.joint == "test_errors":
        if test is None:
            raise ValueError("--joint test_errors needs --test or --test-size.")
        held_out = np.arange(len(y) + len(test[1])) >= len(y)
        weights = None if weights is None else np.pad(weights, (0, len(test[1])))
        model.fit(np.vstack([X, test[0]]), np.concatenate([y, test[1]]), held_out, weights)
    else:
        model.fit(X, y, sample_weight=weights)
    _common.print_start(model)
    write_dos(model, arguments.out)
    classes, counts = np.unique(y, return_counts=True)
    sizes = ", ".join(
        f"{printable(label)} ({count})" for label, count in zip(classes, counts, strict=True)
    )
    print(f"{X.shape[1]} features; classes {sizes}", *describe_fit(model), sep="\n")
    if arguments.loss == "errors":
        _compare_with_constant(model, classes, counts)
    if test is not None and with_curve:
        _write_curve(model, test, arguments.out)
    if test is not None and arguments.approximate:
        print(f"test error of the Bayes point: {1 - model.score(*test):.3f} ({len(test[1])} rows)")
    if arguments.overlaps:
        _write_overlaps(model, arguments)
    _common.print_written(arguments.out, files, FILES_BESIDE_DOS)


def _compare_with_constant(model: BaseEstimator, classes: Array, counts: Array) -> None:
    curve, n_errors = getattr(model.dos_, "marginal", model.dos_), counts.sum() - counts.max()
    whole = getattr(model, "energy_range", None) is None and np.isfinite(curve.entropy).any()
    if curve.quantity == "errors" and whole and curve.min_energy >= n_errors > 0:
        flags = ["--fit-intercept"] * (not model.fit_intercept)
        flags += ["--weight-values gaussian"] * (str(model.weight_values) != "gaussian")
        print(
            f"always answering {printable(classes[counts.argmax()])} makes {n_errors} errors, and "
            f"no network that was found does better; try {', '.join(flags)}{' or ' * bool(flags)}"
            "a hidden layer, as in --hidden-layer-sizes 5"
        )


def _make_model(arguments: argparse.Namespace) -> BaseEstimator:
    if arguments.approximate:
        _common.refuse_flags(arguments, NOT_APPROXIMATE, "does not go with --approximate")
        limits = {name: getattr(arguments, name) for name in ("max_time", "checkpoint_dir")}
        return ExpectationPropagationDoS(verbose=_common.on_terminal(), **limits)
    given = {name: getattr(arguments, name) for name in (*SAMPLER_FLAGS, "checkpoint_dir")}
    given = {name: value for name, value in given.items() if value is not None}
    shared = {
        "bins": "auto" if arguments.bins is None else arguments.bins,
        "n_jobs": arguments.n_jobs,
        "random_state": arguments.random_state,
        "verbose": _common.on_terminal(),
    }
    if arguments.init:
        shared["init"] = [_network_of(path) for path in arguments.init]
    if (arguments.joint == "distance") != (arguments.reference is not None):
        raise ValueError("--joint distance and --reference go together.")
    if arguments.value_range and not arguments.joint:
        raise ValueError("--value-range needs --joint.")
    if arguments.exact:
        if given or arguments.joint:
            flag = next(iter(given), "joint").replace("_", "-")
            raise ValueError(f"--{flag} is for sampling, so it does not go with --exact.")
        return ExactDoS(**shared)
    if arguments.reference is not None:
        given["reference"] = _network_of(arguments.reference)
    if arguments.joint:
        return JointWangLandauDoS(observable=arguments.joint, **shared, **given)
    return WangLandauDoS(**shared, **given)


def _network_of(path: Path) -> list[Array]:
    other = load(_common.result_file(path))
    if not hasattr(other, "coefs_"):
        raise ValueError(f"{path} holds no fitted model.")
    return other.coefs_ + (other.intercepts_ if getattr(other, "fit_intercept", False) else [])


def _write_curve(model: BaseEstimator, test: Rows, folder: Path) -> None:
    curve = generalization_curve(model, *test)
    result, table, plot = (folder / name for name in CURVE_FILES)
    save(curve, result)
    rows = zip(*(column.tolist() for column in curve.values()), strict=True)
    write_csv(table, [dict(zip(["energy", *list(curve)[1:]], row, strict=True)) for row in rows])
    save_png(GeneralizationCurveDisplay(curve).plot(panels()).ax_, plot)
    level = np.flatnonzero(curve.n_networks)[0]
    # Agresti and Coull's error of a proportion, which is not 0 even if no row is wrong.
    n_rows = len(test[1])
    rates = (np.array([curve.mean[level], curve.vote_error[level]]) * n_rows + 2) / (n_rows + 4)
    of_draws = curve.se[level], curve.vote_error_se[level]
    se, of_vote = np.hypot(of_draws, np.sqrt(rates * (1 - rates) / (n_rows + 4)))
    print(
        f"test error at E = {curve.energies[level]:g}: {curve.mean[level]:.3f} +- {se:.3f}, spread "
        f"{curve.std[level]:.3f}, vote {curve.vote_error[level]:.3f} +- {of_vote:.3f} ({n_rows} "
        "test rows, whose chance is in the errors)"
    )


def _write_overlaps(model: BaseEstimator, arguments: argparse.Namespace) -> None:
    ax, rows = panels(), []
    for energy in arguments.overlaps:
        values = overlaps(model, energy, arguments.n_pairs)
        OverlapDisplay(values, name=f"E = {energy}").plot(ax)
        rows += [{"energy": energy, "overlap": value} for value in values.tolist()]
        print(f"overlap at E = {energy}: mean {values.mean():.3f}, spread {values.std():.3f}")
    write_csv(arguments.out / OVERLAP_FILES[0], rows)
    save_png(ax, arguments.out / OVERLAP_FILES[1])
