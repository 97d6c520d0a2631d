"""A user's rows and labels, from arrays, tensors, dicts, data sets and loaders, as arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch.utils.data import DataLoader, Dataset, IterableDataset

from dostk._simd.arrays import Array
from dostk._torch.records import IGNORED, Inputs, arrays_of

LABELS, MASK, READ_AT_ONCE = "labels", "attention_mask", 256


def is_array(X: object) -> bool:
    return not isinstance(X, Mapping | Dataset | DataLoader)


def from_tensor(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    short = values.is_floating_point() and values.element_size() < 4
    return (values.float() if short else values).detach().cpu().numpy()


def read_array(name: str, values: object) -> Array:
    options = {"ensure_2d": False, "allow_nd": True, "dtype": None, "input_name": name}
    array: Array = check_array(from_tensor(values), copy=True, **options)
    return np.array(array.tolist()) if array.dtype.hasobject else array


def read_rows(X: Any, y: object, most_bytes: int) -> tuple[Inputs, Array | None]:
    """A data set is read once, so that the loss is a fixed function of the parameters."""
    if isinstance(X, Dataset | DataLoader):
        with torch.random.fork_rng([]):  # for shuffling and augmentation
            torch.default_generator.manual_seed(0)
            X = _gather(_whole_loader(X), most_bytes)
    if isinstance(X, Mapping):
        if LABELS in X and y is not None:
            raise ValueError("X holds labels already, so y must be None.")
        y = X.get(LABELS, y)
        X = {name: read_array(name or "X", each) for name, each in X.items() if name != LABELS}
        X = X.get("", X)
    else:
        X = read_array("X", X)
    targets = None if y is None else read_array("y", y)
    lengths = {name: len(each) for name, each in arrays_of(X).items()}
    if len(set(lengths.values())) != 1 or any(
        a.dtype.kind not in "biuf" for a in arrays_of(X).values()
    ):
        raise ValueError(f"X must hold numbers, in arrays of one length, but has {lengths}.")
    if targets is not None and len(targets) not in lengths.values():
        raise ValueError(f"X has {max(lengths.values())} rows, but y has {len(targets)}.")
    return X, targets


def _whole_loader(rows: Dataset[Any] | DataLoader[Any]) -> DataLoader[Any]:
    """A loader for training may drop its last batch, which the loss must not."""
    if not isinstance(rows, DataLoader):
        return DataLoader(rows, READ_AT_ONCE)
    if not rows.drop_last:
        return rows
    sampler = None if isinstance(rows.dataset, IterableDataset) else rows.sampler
    return DataLoader(rows.dataset, rows.batch_size, sampler=sampler, collate_fn=rows.collate_fn)


def _gather(batches: Iterable[object], most_bytes: int) -> dict[str, Array]:
    """A single input has the name ""."""
    parts, n_bytes = list[dict[str, Array]](), 0
    for batch in batches:
        if isinstance(batch, list | tuple) and len(batch) == 2:
            inputs = batch[0] if isinstance(batch[0], Mapping) else {"": batch[0]}
            batch = {**inputs, LABELS: batch[1]}
        if not isinstance(batch, Mapping):
            raise ValueError(
                f"A data set must give (x, y) or dicts, but gave a {type(batch).__name__}"
                + (f" of {len(batch)}." if isinstance(batch, list | tuple) else ".")
            )
        parts.append({name: np.array(from_tensor(each)) for name, each in batch.items()})
        if (n_bytes := n_bytes + sum(each.nbytes for each in parts[-1].values())) > most_bytes:
            raise ValueError(
                f"The rows take more than max_memory, {most_bytes:,} bytes. Raise it, or pass a "
                "Subset."
            )
    if not parts:
        raise ValueError("X has no rows.")
    return {
        name: _join(name, [part[name] for part in parts], MASK in parts[0]) for name in parts[0]
    }


def _join(name: str, parts: list[Array], masked: bool) -> Array:
    """Batches of tokens that were padded each to its own length are padded further."""
    shapes = sorted({part.shape[1:] for part in parts})
    if len(shapes) > 1 and not (masked and len(shapes[0]) == 1):
        raise ValueError(
            f"The rows of {name or 'x'} have different shapes, such as {shapes[0]} and "
            f"{shapes[-1]}. Pad them to one, or give dicts with an {MASK}."
        )
    if len(shapes) > 1:
        fill = IGNORED if name == LABELS else 0
        widths = [((0, 0), (0, shapes[-1][0] - part.shape[1])) for part in parts]
        parts = [np.pad(*each, constant_values=fill) for each in zip(parts, widths, strict=True)]
    return np.concatenate(parts)
