"""Verified downloads, and the unpacked copies that torchvision looks for."""

import gzip
import logging
import shutil
import sys
import zipfile
from pathlib import Path
from typing import IO

from dostk._io.files import atomic_write
from dostk._runtime.progress import Progress

TIMEOUT_SECONDS = 30
N_RETRIES = 2


class _Bar:
    """What pooch expects of a progress bar."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.done, self.total = progress, 0, 0

    def update(self, n_bytes: int) -> None:
        self.done += n_bytes
        self.progress.update(self.done / max(self.total, self.done, 1), f"{self.done >> 20} MiB")

    def reset(self) -> None:
        self.done = 0

    close = reset


def download(base_url: str, folder: Path, name: str, sha256: str, retry: bool = True) -> None:
    """Raise OSError or ValueError if it fails, and then leave nothing behind."""
    import pooch

    def fetch(url: str, temporary: str, _: object) -> None:
        Path(temporary).unlink()  # only its owner could read it; a new one obeys the umask
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        with Progress(name, watched) as progress:
            options = {"chunk_size": 2**16, "timeout": TIMEOUT_SECONDS}
            pooch.HTTPDownloader(_Bar(progress), **options)(url, temporary, None)

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        store = pooch.Pooch(folder, base_url, {name: sha256}, retry_if_failed=N_RETRIES * retry)
        store.fetch(name, downloader=fetch)
    finally:
        logger.setLevel(level)


def unpack(folder: Path, name: str) -> None:
    """Write the file ``name`` from its ``.gz``, or from ``gzip.zip``, unless it is there."""

    def write(packed: IO[bytes]) -> None:
        with gzip.open(packed) as source, atomic_write(folder / name) as target:
            shutil.copyfileobj(source, target)

    if (folder / name).exists():
        return
    if (folder / f"{name}.gz").exists():
        with open(folder / f"{name}.gz", "rb") as packed:
            write(packed)
    else:
        with (
            zipfile.ZipFile(folder / "gzip.zip") as archive,
            archive.open(f"gzip/{name}.gz") as file,
        ):
            write(file)
