import importlib
import ipaddress
import os
import socket
import sys

import matplotlib
import pytest
from hypothesis import settings

from dostk._simd.dispatch import supported

os.environ["OMP_NUM_THREADS"] = "1"  # torch and BLAS spin on a busy machine
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


# Cases that are parametrised from the product's own lists, and take ten seconds or more.
LONG_CASES = {"README.md", "annealing.md", "networks.md", "rbm.md", "systems.md"}
LONG_CASES |= {"capacity", "plasticity", "real-weights", "two-gaussians", "volume-hypothesis"}
LONG_CASES |= {"layers.md", "pairwise", "scaling", "validation", "anneal", "grokking"}
LONG_CASES |= {"spin-glass"}
LONG_CASES |= {"guess-and-check", "torch.md", "torch-errors", "dense-errors", "7-auto"}
LONG_CASES |= {"glass-anneal", "lattice-anneal", "bits-anneal", "errors-anneal", "blocks"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long statistical tests")


def pytest_collection_modifyitems(config, items):
    for item in items:
        case = getattr(getattr(item, "callspec", None), "id", None)
        if ("slow" in item.keywords or case in LONG_CASES) and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="long; run with --slow"))


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test reaches beyond the loopback interface, or reads the user's data folder."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        try:
            local = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            local = False
        if not local:
            raise OSError(f"the tests are offline; refused {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in (
        "http_proxy",
        "https_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "all_proxy",
        "ALL_PROXY",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "no-data"))
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def unaided(monkeypatch):
    """Small fits are told of their rare levels by enumeration. This makes the sampler find them."""
    monkeypatch.setattr("dostk.dos._counting.rare_networks", lambda *_: None)


@pytest.fixture
def use_kernels(monkeypatch):
    """Return a function that switches all of dostk to another instruction set."""

    def switch(name):
        for module in list(sys.modules.values()):
            if getattr(module, "__name__", "").startswith("dostk.") and hasattr(module, "kernels"):
                build = importlib.import_module(
                    f"{module.kernels.__name__.rpartition('_')[0]}_{name}"
                )
                monkeypatch.setattr(module, "kernels", build)

    return switch


@pytest.fixture(params=supported())
def instruction_set(request, use_kernels):
    use_kernels(request.param)
    return request.param
