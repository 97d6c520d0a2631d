"""Seeded fuzzing of the readers under a cap on memory and time: python fuzz.py FOLDER COUNT."""

import gzip
import io
import random
import resource
import signal
import struct
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.io import savemat

import dostk
from dostk.datasets import read_idx, read_table

SPLICES = [b"\0", b'"', b",", b";", b"\n", b"\r", b"\t", b"#", b"\xff\xfe", b"-", b" ", b"1e999"]
SPLICES += [b"\xff" * 4, b"9" * 30, b"[", b"{", b"null", b"\xe2\x88\x92", b"sep=;\n"]


def mutate(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5, 20])):
        at = rng.randrange(min(len(content), rng.choice([16, 200, 10**9])) + 1)
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(SPLICES), content[:at][-40:]])
        content[at : at + rng.choice([0, 1, 1, len(piece), 8, 10**9][: rng.choice([5, 5, 6])])] = (
            piece
        )
    return bytes(content)


def mutate_member(content, rng):
    """Damage one member but keep its checksum right, so that the damage reaches the parser."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        victim = rng.choice([old.namelist()[-1], rng.choice(old.namelist())])
        for name in old.namelist():
            data = old.read(name)
            if name == victim == "metadata.npy":
                buffer = io.BytesIO()
                np.save(buffer, np.frombuffer(mutate(data[128:], rng), np.uint8))
                data = buffer.getvalue()
            elif name == victim:
                data = mutate(data, rng)
            new.writestr(name, data)
    return result.getvalue()


def samples():
    def table(path):
        return read_table(path, label=-1)

    text = "Title\n\n,a,b,kind\n0,1.5,-2,cat\n1,0.25,3e2,dog\n2,7,1,cat\n"
    idx = struct.pack(">4B3I", 0, 0, 8, 3, 2, 3, 4) + bytes(24)
    npy, npz = io.BytesIO(), io.BytesIO()
    np.save(npy, np.eye(3))
    np.savez_compressed(npz, X=np.eye(3), y=np.arange(3))
    for content in (
        text.encode(),
        text.encode("utf-16"),
        b"1,5;2;0\r\n3;4,25;1\r\n",
        b"# x y\n1 2\n3 4\n",
        b"@relation r\n@attribute a real\n@attribute k {p,q}\n@data\n1,'p'\n2,q\n",
        b"1 1:0.5 3:2\n-1 2:1\n",
        b"0010\n0111\n",
    ):
        yield table, content
    yield from (
        (table, npy.getvalue()),
        (table, npz.getvalue()),
        (table, gzip.compress(text.encode())),
    )
    yield from ((read_idx, idx), (read_idx, gzip.compress(idx)))
    thin, matlab = io.BytesIO(), io.BytesIO()
    sparse.save_npz(thin, sparse.csr_array(np.eye(3)))
    savemat(matlab, {"X": np.eye(3)}, do_compression=True)
    yield from ((table, thin.getvalue()), (table, matlab.getvalue()))
    for name in ("pipeline", "rbm", "results"):
        yield dostk.load, (Path(__file__).parent / "fixtures" / "v1" / f"{name}.npz").read_bytes()
    yield dostk.load, (Path(__file__).parent / "fixtures" / "v2" / "models.npz").read_bytes()


if __name__ == "__main__":
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
    warnings.simplefilter("ignore")
    path, rng, n_read, n_refused = Path(sys.argv[1], "input"), random.Random(0), 0, 0
    for read, original in samples():
        for _ in range(int(sys.argv[2])):
            inside = original.startswith(b"PK") and rng.random() < 0.7
            path.write_bytes((mutate_member if inside else mutate)(original, rng))
            signal.alarm(10)
            try:
                read(path)
                n_read += 1
            except ValueError as error:
                if str(path) not in str(error):
                    raise
                n_refused += 1
    print(n_read, n_refused)
