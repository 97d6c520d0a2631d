"""The version, and a report of the installation."""

import platform
from importlib.metadata import version

import joblib

from dostk._simd.dispatch import INSTRUCTION_SET

__version__ = version("dostk")


def show_config() -> None:
    """Print the instruction set in use and the versions, for bug reports and benchmarks."""
    print(f"dostk {__version__}")
    print(f"instruction set: {INSTRUCTION_SET}")
    print(f"cores: {joblib.cpu_count()}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in ("numpy", "scipy", "scikit-learn", "joblib"):
        print(name, version(name))
