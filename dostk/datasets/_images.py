"""MNIST, Fashion-MNIST and EMNIST: found on the disk if possible, else downloaded."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import check_option
from dostk._validation.warning import warn
from dostk.datasets._download import download, unpack
from dostk.datasets._idx import GZIP_ERRORS, read_idx, read_idx_stream
from dostk.exceptions import FileWarning


@dataclass(frozen=True)
class Source:
    name: str
    folder: str  # torchvision's
    url: str
    checksums: dict[str, str]
    system_folder: str | None = None


MNIST = Source(
    "MNIST",
    "MNIST",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    {
        "train-images": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
)
FASHION = Source(
    "Fashion-MNIST",
    "FashionMNIST",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    {
        "train-images": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    },
    "/usr/share/datasets/fashion-mnist",
)
EMNIST = Source(
    "EMNIST",
    "EMNIST",
    "https://biometrics.nist.gov/cs_links/EMNIST/",
    {"gzip.zip": "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"},
)
EMNIST_SPLITS = ("letters", "digits", "mnist", "balanced", "bymerge", "byclass")
ENDINGS = {"images": "idx3-ubyte", "labels": "idx1-ubyte"}


def fetch_mnist(
    *,
    subset: str = "train",
    data_home: PathLike | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Any:
    """Load the handwritten digits of LeCun, Cortes and Burges.

    Parameters
    ----------
    subset : {"train", "test"}, default="train"
        60,000 or 10,000 images.
    data_home : str, path or None, default=None
        A folder in torchvision's layout: the files are in ``data_home/MNIST/raw``. None is
        ``$SCIKIT_LEARN_DATA``, or else ``~/scikit_learn_data``.
    download_if_missing : bool, default=True
        Whether to download what is not on the disk. Downloads are verified, tried three times, and
        left so that torchvision can use the folder.
    return_X_y : bool, default=False
        Whether to return ``(data, target)`` in place of the Bunch.

    Returns
    -------
    Bunch
        ``data`` of shape (n_samples, 784), with grey values from 0 to 255 as uint8; ``images``,
        the same with shape (n_samples, 28, 28); and ``target``.
    """
    prefix = _prefix(subset, "t10k")
    return _pack(*_fetch(MNIST, prefix, data_home, download_if_missing), return_X_y)


def fetch_fashion_mnist(
    *,
    subset: str = "train",
    data_home: PathLike | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Any:
    """Load Zalando's images of clothes. Class 0 is T-shirts and class 1 is trousers.

    The loader looks in ``data_home/FashionMNIST/raw``, then where Debian's package
    ``dataset-fashion-mnist`` installs, and only then downloads.

    Parameters
    ----------
    subset, data_home, download_if_missing, return_X_y
        As in :func:`fetch_mnist`.

    Returns
    -------
    Bunch
        As in :func:`fetch_mnist`.
    """
    prefix = _prefix(subset, "t10k")
    return _pack(*_fetch(FASHION, prefix, data_home, download_if_missing), return_X_y)


def fetch_emnist(
    *,
    split: str = "letters",
    subset: str = "train",
    data_home: PathLike | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Any:
    """Load NIST's extended MNIST, with the images turned upright.

    The files are in ``data_home/EMNIST/raw``. One download of 562 MB holds all splits.

    Parameters
    ----------
    split : {"letters", "digits", "mnist", "balanced", "bymerge", "byclass"}, default="letters"
        The labels of "letters" run from 1 to 26, as in the files.
    subset, data_home, download_if_missing, return_X_y
        As in :func:`fetch_mnist`.

    Returns
    -------
    Bunch
        As in :func:`fetch_mnist`.
    """
    check_option("split", split, EMNIST_SPLITS)
    prefix = f"emnist-{split}-{_prefix(subset, 'test')}"
    images, labels = _fetch(EMNIST, prefix, data_home, download_if_missing)
    return _pack(images.swapaxes(1, 2).copy(), labels, return_X_y)


LOADERS: dict[str, Callable[..., Any]] = {
    "mnist": fetch_mnist,
    "fashion-mnist": fetch_fashion_mnist,
    "emnist": fetch_emnist,
}


def _prefix(subset: str, test_name: str) -> str:
    check_option("subset", subset, ("train", "test"))
    return "train" if subset == "train" else test_name


def _pack(images: Array, labels: Array, return_X_y: bool) -> Any:
    data, target = images.reshape(len(images), -1), labels.astype(np.int64)
    return (data, target) if return_X_y else Bunch(data=data, images=images, target=target)


def _fetch(
    source: Source, prefix: str, data_home: PathLike | None, may_download: bool
) -> tuple[Array, Array]:
    if data_home is None:
        data_home = os.environ.get("SCIKIT_LEARN_DATA", "~/scikit_learn_data")
    raw = Path(data_home).expanduser() / source.folder / "raw"
    folders = [raw, raw / "gzip", *([Path(source.system_folder)] if source.system_folder else [])]
    faults: list[str] = []
    found = {kind: _find(folders, prefix, kind, faults) for kind in ENDINGS}
    missing = [kind for kind, array in found.items() if array is None]
    if missing:
        files = {f"{prefix}-{k}-{ENDINGS[k]}.gz": f"{prefix}-{k}" for k in missing}
        files = {"gzip.zip": "gzip.zip"} if "gzip.zip" in source.checksums else files
        advice = f"Put {' and '.join(files)} from {source.url} into {raw}"
        if source.system_folder:
            advice += ", or install Debian's package dataset-fashion-mnist"
        lacking = " ".join([f"{source.name} is not on this machine.", *faults])
        if not may_download:
            raise FileNotFoundError(f"{lacking} Downloading is turned off. {advice}.")
        try:
            raw.mkdir(parents=True, exist_ok=True)
            for name, key in files.items():
                download(source.url, raw, name, source.checksums[key])
        except (OSError, ValueError) as error:
            raise OSError(f"{lacking} The download failed: {error}. {advice}.") from error
        found |= {kind: _find(folders, prefix, kind, []) for kind in missing}
    if may_download and (missing or (raw / "gzip.zip").exists()):
        _complete_for_torchvision(source, raw, prefix)
    images, labels = found["images"], found["labels"]
    if images is None or labels is None or len(images) != len(labels):
        raise ValueError(f"The {prefix} images and labels of {source.name} in {raw} do not match.")
    for fault in faults:
        warn(FileWarning, f"{fault} Another copy was used.")
    return images, labels


def _complete_for_torchvision(source: Source, raw: Path, prefix: str) -> None:
    """It wants its files unpacked and, but for EMNIST, both subsets. A failure costs us nothing."""
    stems = [f"{prefix}-{kind}" for kind in ENDINGS]
    with contextlib.suppress(ValueError, KeyError, zipfile.BadZipFile, OSError, *GZIP_ERRORS):
        for stem in stems if "gzip.zip" in source.checksums else [*stems, *source.checksums]:
            name = f"{stem}-{ENDINGS[stem.rpartition('-')[2]]}"
            if stem not in stems and not any(raw.glob(f"{stem}*")):
                download(source.url, raw, f"{name}.gz", source.checksums[stem], retry=False)
            unpack(raw, name)


def _find(folders: list[Path], prefix: str, kind: str, faults: list[str]) -> Array | None:
    """Return the first sound copy of a file, and note what is wrong with those before it."""
    for path in _candidates(folders, prefix, kind):
        try:
            if path.suffix == ".zip":
                array = _read_member(path, f"gzip/{prefix}-{kind}-{ENDINGS[kind]}.gz")
            else:
                array = read_idx(path)
            if array.shape[1:] != ((28, 28) if kind == "images" else ()) or not len(array):
                raise ValueError(f"{path} does not hold {kind}: its shape is {array.shape}.")
            return array
        except ValueError as error:
            if str(error) not in faults:
                faults.append(str(error))
    return None


def _candidates(folders: list[Path], prefix: str, kind: str) -> Iterator[Path]:
    names = [f"{prefix}-{kind}{dash}{ENDINGS[kind]}{end}" for dash in "-." for end in ("", ".gz")]
    names += ["gzip.zip"] * prefix.startswith("emnist")
    return (folder / name for folder in folders for name in names if (folder / name).is_file())


def _read_member(path: Path, member: str) -> Array:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return read_idx_stream(file, archive.getinfo(member).file_size, f"{member} in {path}")
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error
