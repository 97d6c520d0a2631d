"""The rows of ``dostk dos``: read, chosen, transformed and split."""

import argparse
import contextlib

import numpy as np
from sklearn.preprocessing import StandardScaler

from dostk import GlobalScaler, ImageResizer
from dostk._files.cells import key
from dostk._files.options import check_options
from dostk._files.table import read_named_table
from dostk._simd.arrays import Array
from dostk._simd.streams import make_generator
from dostk._validation.checks import check_int
from dostk.cli import _common
from dostk.cli._scales import warn_of_scales
from dostk.datasets import select_classes

Rows = tuple[Array, Array]


def prepare_rows(arguments: argparse.Namespace) -> tuple[Rows, Rows | None, Array | None]:
    """Return the training rows, the test rows, and the training rows' weights."""
    if arguments.standardize and arguments.center:
        raise ValueError("--standardize centres each column already; leave out --center.")
    if arguments.dataset is not None and arguments.counts is None:
        raise ValueError("--dataset needs --counts, as in --classes 0 1 --counts 39 39.")
    if arguments.test is not None and arguments.test_size is not None:
        raise ValueError("Give --test or --test-size, not both.")
    X, y, names = _common.read_data(arguments)
    if y is None:
        raise ValueError("Say which column holds the labels with --label; -1 is the last.")
    X, names, weights = _take_weights(X, names, arguments.sample_weight)
    steps = [ImageResizer(arguments.resize)] if arguments.resize is not None else []
    if arguments.center or (
        arguments.center is None and arguments.dataset and not arguments.standardize
    ):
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
        rows, labels, test_names = read_named_table(arguments.test, check_options(vars(arguments)))
        if arguments.sample_weight and key(arguments.sample_weight) in test_names:
            rows, test_names, _ = _take_weights(rows, test_names, arguments.sample_weight)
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

    if arguments.standardize:
        if steps:
            X, test = steps[-1].transform(X), test and (steps[-1].transform(test[0]), test[1])
        steps = [StandardScaler().fit(X[train])]

    def finish(rows: Array, labels: Array) -> Rows:
        return steps[-1].transform(rows) if steps else rows, labels

    training = finish(X[train], y[train])
    if arguments.file is not None and not arguments.standardize:
        warn_of_scales(training[0], names)
    return training, finish(*test) if test else None, None if weights is None else weights[train]


def _take_weights(
    X: Array, names: list[str], column: str | None
) -> tuple[Array, list[str], Array | None]:
    if column is None:
        return X, names, None
    column = key(column)
    if names.count(column) != 1:
        raise ValueError(
            f"--sample-weight must name one of the columns {names[:30]}, got {column!r}."
        )
    index = names.index(column)
    return np.delete(X, index, axis=1), names[:index] + names[index + 1 :], X[:, index]


def label_named(name: str, y: Array, must_occur: bool = False) -> object:
    """Return the label that a user typed, in the type of the labels."""
    label: object = name
    if y.dtype.kind in "iuf":
        with contextlib.suppress(ValueError):
            label = _common.number(name)
    known = np.unique(y).tolist()
    if (must_occur and label not in known) or (y.dtype.kind in "iuf") == isinstance(label, str):
        raise ValueError(f"There is no class {name!r}; the labels are {known[:30]}.")
    return label


def _choose_rows(y: Array, arguments: argparse.Namespace) -> tuple[Array, Array]:
    """Return the numbers of the chosen rows, and of the other rows of their classes."""
    classes = np.unique(y).tolist()
    if arguments.classes:
        classes = [label_named(name, y, must_occur=True) for name in arguments.classes]
    members = np.flatnonzero(np.isin(y, classes))
    if arguments.counts is None:
        return members, members[:0]
    if len(arguments.counts) not in (1, len(classes)):
        raise ValueError(f"--counts needs one number, or one for each of {len(classes)} classes.")
    counts = np.broadcast_to(arguments.counts, len(classes)).tolist()
    chosen, _ = select_classes(np.arange(len(y)), y, dict(zip(classes, counts, strict=True)))
    return chosen, np.setdiff1d(members, chosen)
