import dataclasses
import functools
import gzip
import hashlib
import http.server
import os
import struct
import threading
import time
import types
import zipfile

import numpy as np
import pytest

from dostk.datasets import (
    _download,
    _images,
    fetch_emnist,
    fetch_fashion_mnist,
    fetch_mnist,
    from_torchvision,
    read_idx,
)

IMAGES = np.random.default_rng(0).integers(256, size=(4, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1], np.uint8)


def idx(array, code=8):
    return struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape) + array.tobytes()


FILES = {
    "train-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES)),
    "train-labels-idx1-ubyte.gz": gzip.compress(idx(LABELS)),
}
FILES |= {name.replace("train", "t10k"): content for name, content in FILES.items()}


def put(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


class Unreliable(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if os.path.exists(flag := f"{self.directory}/hang up once"):
            os.remove(flag)
        elif os.path.exists(f"{self.directory}/stall"):
            time.sleep(1)
        else:
            super().do_GET()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serve the image sets from a folder on the loopback interface."""
    folder = tmp_path / "site"
    put(folder, FILES)
    with zipfile.ZipFile(folder / "gzip.zip", "w") as archive:
        for name, content in FILES.items():
            archive.writestr(f"gzip/emnist-letters-{name}", content)
    sums = {
        p.name.split("-idx")[0]: hashlib.sha256(p.read_bytes()).hexdigest()
        for p in folder.iterdir()
    }
    monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda seconds: None))
    handler = functools.partial(Unreliable, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("MNIST", "FASHION", "EMNIST"):
            source = getattr(_images, name)
            changes = {"url": f"http://127.0.0.1:{server.server_port}/", "system_folder": None}
            changes["checksums"] = {key: sums.get(key, "") for key in source.checksums}
            monkeypatch.setattr(_images, name, dataclasses.replace(source, **changes))
        yield folder
        server.shutdown()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_of_any_type(pack, tmp_path):
    (tmp_path / "file.gz").write_bytes(pack(idx(np.array([[1.5, -2]], ">f4"), 0x0D)))
    assert read_idx(tmp_path / "file.gz").tolist() == [[1.5, -2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (idx(IMAGES)[:-1], "is cut off"),
        (idx(IMAGES)[:9], "is cut off"),
        (gzip.compress(idx(IMAGES))[:-20], "is cut off"),
        (idx(IMAGES) + b"x", "is damaged"),
        (b"<!DOCTYPE html><html>404", "is an HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (struct.pack(">4B3I", 0, 0, 8, 3, 2**31, 2**31, 28), "claims the absurd size"),
        (b"a,b\n1,2\n", "is not an IDX file"),
    ],
    ids=range(9),
)
def test_broken_idx_files_are_named(content, cause, tmp_path):
    (tmp_path / "images.gz").write_bytes(content)
    with pytest.raises(ValueError, match=f"images.gz {cause}"):
        read_idx(tmp_path / "images.gz")


@pytest.mark.parametrize("fetch", [fetch_mnist, fetch_fashion_mnist, fetch_emnist])
def test_downloads_are_kept(fetch, site, tmp_path):
    for download in (True, False):
        found = fetch(data_home=tmp_path, download_if_missing=download)
        np.testing.assert_array_equal(
            found.images, IMAGES.swapaxes(1, 2) if fetch is fetch_emnist else IMAGES
        )
        assert found.target.tolist() == [3, 1, 4, 1]


def test_a_wrong_download_leaves_nothing_behind(site, tmp_path):
    put(site, {"train-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES[::-1]))})
    with pytest.raises(
        OSError, match=r"does not match.*Put train-images-idx3-ubyte\.gz.*MNIST.raw"
    ):
        fetch_mnist(data_home=tmp_path)
    assert not list((tmp_path / "MNIST" / "raw").iterdir())


def test_a_broken_copy_is_named_and_replaced(site, tmp_path):
    put(tmp_path / "MNIST" / "raw", FILES | {"train-images-idx3-ubyte.gz": b""})
    with pytest.raises(FileNotFoundError, match=r"is empty.*Put train-images-idx3-ubyte\.gz from"):
        fetch_mnist(data_home=tmp_path, download_if_missing=False)
    with pytest.warns(UserWarning, match="is empty"):
        np.testing.assert_array_equal(fetch_mnist(data_home=tmp_path).images, IMAGES)


def test_the_users_folder_comes_first_under_any_name(tmp_path):
    names = {
        "train-images.idx3-ubyte": FILES["train-images-idx3-ubyte.gz"],
        "train-labels-idx1-ubyte.gz": idx(LABELS),
    }
    put(tmp_path / "FashionMNIST" / "raw", names)
    X, _ = fetch_fashion_mnist(data_home=tmp_path, download_if_missing=False, return_X_y=True)
    np.testing.assert_array_equal(X, IMAGES.reshape(4, -1))


def test_a_broken_connection_is_tried_again_and_a_silent_one_times_out(site, tmp_path, monkeypatch):
    (site / "hang up once").touch()
    np.testing.assert_array_equal(fetch_mnist(data_home=tmp_path).images, IMAGES)
    (site / "stall").touch()
    monkeypatch.setattr(_download, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(OSError, match="timed out"):
        fetch_fashion_mnist(data_home=tmp_path)


def test_torchvision_and_other_users_can_read_the_folder(site, tmp_path):
    fetch_mnist(data_home=tmp_path)
    fetch_emnist(data_home=tmp_path)
    for name, content in FILES.items():
        assert (tmp_path / "MNIST" / "raw" / name[:-3]).read_bytes() == gzip.decompress(content)
    assert (tmp_path / "EMNIST/raw/emnist-letters-train-labels-idx1-ubyte").exists()
    modes = {path.stat().st_mode for path in tmp_path.glob("*/raw/*")}
    assert modes == {(site / "gzip.zip").stat().st_mode}


@pytest.mark.parametrize("transform", [np.asarray, lambda image: image[None], np.transpose])
def test_emnist_from_torchvision_is_upright(transform):
    class EMNIST(list):
        data = IMAGES

    rows, _ = from_torchvision(EMNIST((transform(image), 0) for image in IMAGES))
    np.testing.assert_array_equal(rows, IMAGES.swapaxes(1, 2).reshape(4, -1))
