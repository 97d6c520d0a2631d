"""Taking rows from data that is already in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_flag, check_int


def select_classes(
    X: ArrayLike,
    y: ArrayLike,
    counts: Mapping[Any, int],
    *,
    shuffle: bool = False,
    random_state: RandomState = None,
) -> tuple[Any, Any]:
    """Take a given number of rows of each of some classes.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_samples, ...)
        The rows.
    y : array-like of shape (n_samples,)
        Their labels.
    counts : dict
        How many rows to take, by label.
    shuffle : bool, default=False
        False takes the first rows of each class and keeps their order. True takes random ones,
        in random order.
    random_state : int, RandomState, Generator or None, default=None
        Seeds ``shuffle``.

    Returns
    -------
    X, y
        The chosen rows and their labels, which keep their values.

    Examples
    --------
    >>> from dostk.datasets import select_classes
    >>> select_classes([[1], [2], [3], [4]], ["a", "b", "a", "c"], {"a": 1, "c": 1})[0]
    array([[1],
           [4]])
    """
    check_consistent_length(X, y)
    labels = column_or_1d(y)
    if not isinstance(counts, Mapping) or not counts:
        raise ValueError(f"counts must be a dict such as {{0: 50, 1: 50}}, got {counts!r}.")
    order = np.arange(len(labels))
    if check_flag("shuffle", shuffle):
        order = make_generator(random_state, "selection").permutation(order)
    chosen = np.zeros(len(labels), bool)
    for label, count in counts.items():
        places = np.flatnonzero(labels[order] == label)
        if not len(places):
            known = np.unique(labels).tolist()
            raise ValueError(f"There is no class {label!r}; the labels are {known[:30]}.")
        if check_int(f"The count of class {label!r}", count, 0) > len(places):
            raise ValueError(f"Class {label!r} has {len(places)} rows, but {count} were asked for.")
        chosen[places[:count]] = True
    return _take(X, order[chosen]), _take(y, order[chosen])


def _take(values: Any, rows: Array) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return values.tocsr()[rows] if hasattr(values, "tocsr") else np.asarray(values)[rows]


def from_torchvision(dataset: Any) -> tuple[Array, Array]:
    """Turn a torchvision data set into arrays, with its transforms applied.

    Parameters
    ----------
    dataset : torchvision.datasets.VisionDataset
        Or any sequence of (image, label) pairs, such as a ``torch.utils.data.Subset``. The images
        must have one size.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        One flattened image per row, with the type and the order of axes that the set yields.
        EMNIST's are turned upright as by :func:`fetch_emnist`, unless a transform has done so.
    y : ndarray of shape (n_samples,)
        The labels.
    """
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")) or not len(dataset):
        raise ValueError(f"Expected a non-empty data set of (image, label) pairs, got {dataset!r}.")
    images, labels = [], []
    for index in range(len(dataset)):
        item = dataset[index]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"Item {index} of the data set is not an (image, label) pair.")
        images.append(np.asarray(item[0]))
        labels.append(np.asarray(item[1]))
        if images[-1].shape != images[0].shape:
            raise ValueError(
                f"Image {index} has the shape {images[-1].shape}, and image 0 has "
                f"{images[0].shape}. Give the data set a Resize transform."
            )
    stack = np.array(images)
    if _lies_sideways(dataset):
        stack = stack.swapaxes(-1, -2) if stack.ndim > 2 else stack.reshape(-1, 28, 28).mT
    return stack.reshape(len(images), -1), np.array(labels)


def _lies_sideways(dataset: Any) -> bool:
    """torchvision yields EMNIST as NIST stores it, with rows and columns exchanged."""
    if hasattr(dataset, "datasets"):
        return all(map(_lies_sideways, dataset.datasets))
    if hasattr(dataset, "dataset"):
        return _lies_sideways(dataset.dataset)
    if "EMNIST" not in (cls.__name__ for cls in type(dataset).__mro__):
        return False
    stored = np.asarray(getattr(dataset, "data", [])[:20], float)
    given = np.ravel([np.asarray(dataset[index][0], float) for index in range(len(stored))])
    if not 0 < given.size == stored.size:
        return True
    return bool(np.cov(given, stored.ravel())[0, 1] >= np.cov(given, stored.mT.ravel())[0, 1])
