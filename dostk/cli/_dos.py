"""``dostk dos``."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from dostk import (
    ExactDoS,
    GlobalScaler,
    ImageResizer,
    JointWangLandauDoS,
    WangLandauDoS,
    load,
    save,
)
from dostk._io.files import write_csv
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._validation.checks import check_int, index_labels
from dostk.cli import _common, _system
from dostk.cli._summary import DOS_FILES, describe_fit, write_dos
from dostk.datasets import select_classes
from dostk.dos import generalization_curve, overlaps
from dostk.plotting import GeneralizationCurveDisplay, OverlapDisplay
from dostk.plotting._canvas import panels, save_png

SAMPLER_FLAGS = (
    "tol",
    "schedule",
    "energy_range",
    "value_range",
    "n_walkers",
    "n_windows",
    "max_steps",
    "max_time",
)
CURVE_FILES = ["generalization.npz", "generalization.csv", "generalization.png"]
OVERLAP_FILES = ["overlaps.csv", "overlaps.png"]

Rows = tuple[Array, Array]


def add_command(commands: Any) -> None:
    parser = commands.add_parser("dos", help="the density of states of a table, images or spins")
    _common.add_data_flags(parser)
    add = parser.add_argument_group("preparing the rows").add_argument
    add("--classes", nargs="+", metavar="LABEL", help="the classes to keep")
    add("--counts", nargs="+", type=int, metavar="N", help="the first N rows of each class")
    add("--resize", type=int, metavar="SIDE", help="shrink square images")
    add("--center", action=argparse.BooleanOptionalAction,
        help="subtract one mean of all values (default: for image sets only)")  # fmt: skip

    add = parser.add_argument_group("the estimator; see WangLandauDoS").add_argument
    add("--hidden-layer-sizes", "--hidden", nargs="+", type=int, default=[], metavar="WIDTH")
    add("--exact", action="store_true", help="enumerate; for small networks")
    add("--tol", type=float, help="the standard error to reach (default: 0.05)")
    add("--schedule", choices=["adaptive", "classic"])
    add("--energy-range", nargs=2, type=_common.number, metavar=("LOW", "HIGH"))
    add("--bins", type=_common.integer_or_auto, metavar="N", help="for energies that are real")
    for name in ("--n-walkers", "--n-windows", "--max-steps"):
        add(name, type=_common.integer_or_auto, metavar="N")
    add("--max-time", type=float, metavar="SECONDS")

    add = parser.add_argument_group("beyond the curve").add_argument
    add("--test", type=Path, metavar="FILE", help="test rows: adds the generalization curve")
    add("--test-size", type=int, metavar="N", help="the same, with N rows held out at random")
    add("--overlaps", nargs="+", type=int, metavar="E", help="overlaps of networks of these levels")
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
    (X, y), test = _prepare_rows(arguments)
    with_curve = test is not None and arguments.joint != "test_errors"
    files = DOS_FILES + CURVE_FILES * with_curve + OVERLAP_FILES * bool(arguments.overlaps)
    inputs = (arguments.file, arguments.test, arguments.reference)
    _common.prepare_output(arguments.out, files, inputs)
    check_int("--n-pairs", arguments.n_pairs)
    for energy in arguments.overlaps or []:
        check_int("Each level of --overlaps", energy, 0, len(y))
    if test is not None:
        index_labels("The test set", test[1], np.unique(y))

    if arguments.joint == "test_errors":
        if test is None:
            raise ValueError("--joint test_errors needs --test or --test-size.")
        held_out = np.arange(len(y) + len(test[1])) >= len(y)
        model.fit(np.vstack([X, test[0]]), np.concatenate([y, test[1]]), test_mask=held_out)
    else:
        model.fit(X, y)
    write_dos(model, arguments.out)
    classes, counts = np.unique(y, return_counts=True)
    sizes = ", ".join(f"{label} ({count})" for label, count in zip(classes, counts, strict=True))
    print(f"{X.shape[1]} features; classes {sizes}", *describe_fit(model), sep="\n")
    if test is not None and with_curve:
        _write_curve(model, test, arguments.out)
    if arguments.overlaps:
        _write_overlaps(model, arguments)
    _common.print_written(arguments.out, files)


def _make_model(arguments: argparse.Namespace) -> Any:
    given = {name: getattr(arguments, name) for name in (*SAMPLER_FLAGS, "checkpoint_dir")}
    given = {name: value for name, value in given.items() if value is not None}
    shared = {
        "hidden_layer_sizes": tuple(arguments.hidden_layer_sizes),
        "n_jobs": arguments.n_jobs,
        "random_state": arguments.random_state,
        "verbose": _common.on_terminal(),
    }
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
        given["reference"] = getattr(load(_common.result_file(arguments.reference)), "coefs_", None)
        if given["reference"] is None:
            raise ValueError(f"{arguments.reference} holds no fitted model.")
    if arguments.joint:
        return JointWangLandauDoS(observable=arguments.joint, **shared, **given)
    return WangLandauDoS(**shared, **given)


def _prepare_rows(arguments: argparse.Namespace) -> tuple[Rows, Rows | None]:
    if arguments.file is not None and arguments.label is None:
        raise ValueError("Say which column holds the labels with --label; -1 is the last.")
    if arguments.dataset is not None and arguments.counts is None:
        raise ValueError("--dataset needs --counts, as in --classes 0 1 --counts 39 39.")
    if arguments.test is not None and arguments.test_size is not None:
        raise ValueError("Give --test or --test-size, not both.")
    X, y, names = _common.read_data(arguments)
    steps = [ImageResizer(arguments.resize)] if arguments.resize is not None else []
    if arguments.center or (arguments.center is None and arguments.dataset):
        steps.append(GlobalScaler(with_std=False))
    for step in steps[:-1]:
        X = step.fit_transform(X)
    for step in steps[-1:]:
        step.fit(X)

    train, spare = _choose_rows(y, arguments)
    test = None
    if arguments.test_size is not None:
        pool = train if arguments.counts is None else spare
        size = check_int("--test-size", arguments.test_size, 1, len(pool))
        held = make_generator(arguments.random_state, "test rows").permutation(pool)[:size]
        train, test = np.setdiff1d(train, held), (X[held], y[held])
    elif arguments.test is not None:
        rows, labels, test_names = _common.read_file(arguments, arguments.test)
        if names and test_names and names != test_names:
            if sorted(names) != sorted(set(test_names)):
                raise ValueError(
                    f"{arguments.test} has the features {test_names[:20]}, not {names[:20]}."
                )
            rows = rows[:, [test_names.index(name) for name in names]]
        if labels is None:
            raise ValueError("--test needs --label.")
        keep = np.isin(labels, y[train]) if arguments.classes else slice(None)
        for step in steps[:-1]:
            rows = step.transform(rows)
        if rows.shape[1] != X.shape[1]:
            raise ValueError(f"{arguments.test} has {rows.shape[1]} features, not {X.shape[1]}.")
        test = rows[keep], labels[keep]

    def finish(rows: Array, labels: Array) -> Rows:
        return steps[-1].transform(rows) if steps else rows, labels

    return finish(X[train], y[train]), finish(*test) if test else None


def _choose_rows(y: Array, arguments: argparse.Namespace) -> tuple[Array, Array]:
    """Return the numbers of the chosen rows, and of the other rows of their classes."""
    by_name = {
        f"{label:g}" if isinstance(label, float) else str(label): label
        for label in np.unique(y).tolist()
    }
    names = arguments.classes or list(by_name)
    for name in names:
        if name not in by_name:
            raise ValueError(f"There is no class {name!r}; the labels are {list(by_name)[:30]}.")
    classes = [by_name[name] for name in names]
    members = np.flatnonzero(np.isin(y, classes))
    if arguments.counts is None:
        return members, members[:0]
    if len(arguments.counts) not in (1, len(classes)):
        raise ValueError(f"--counts needs one number, or one for each of {len(classes)} classes.")
    counts = np.broadcast_to(arguments.counts, len(classes)).tolist()
    chosen, _ = select_classes(np.arange(len(y)), y, dict(zip(classes, counts, strict=True)))
    return chosen, np.setdiff1d(members, chosen)


def _write_curve(model: Any, test: Rows, folder: Path) -> None:
    curve = generalization_curve(model, *test)
    result, table, plot = (folder / name for name in CURVE_FILES)
    save(curve, result)
    rows = zip(*(column.tolist() for column in curve.values()), strict=True)
    write_csv(table, [dict(zip(["energy", *list(curve)[1:]], row, strict=True)) for row in rows])
    save_png(GeneralizationCurveDisplay(curve).plot(panels()).ax_, plot)
    level = model.dos_.min_energy
    print(
        f"test error at E = {level}: {curve.mean[level]:.3f} +- {curve.se[level]:.3f}, spread "
        f"{curve.std[level]:.3f}, vote {curve.vote_error[level]:.3f} ({len(test[1])} test rows)"
    )


def _write_overlaps(model: Any, arguments: argparse.Namespace) -> None:
    ax, rows = panels(), []
    for energy in arguments.overlaps:
        values = overlaps(model, energy, arguments.n_pairs)
        OverlapDisplay(values, name=f"E = {energy}").plot(ax)
        rows += [{"energy": energy, "overlap": value} for value in values.tolist()]
        print(f"overlap at E = {energy}: mean {values.mean():.3f}, spread {values.std():.3f}")
    write_csv(arguments.out / OVERLAP_FILES[0], rows)
    save_png(ax, arguments.out / OVERLAP_FILES[1])
