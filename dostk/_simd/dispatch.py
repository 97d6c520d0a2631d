"""The choice of instruction set, and of the kernels built for it."""

import importlib
import os
from importlib.util import find_spec
from types import ModuleType

from dostk._simd._cpu import runnable


def supported() -> list[str]:
    """Return the instruction sets that were built and run here, the fastest first."""
    return [name for name in runnable() if find_spec(f"dostk._simd.rbm__kernels_{name}")]


def _choose() -> str:
    usable = supported()
    remedy = "pip install . -Csetup-args=-Dportable=true builds them all."
    if not usable:
        raise ImportError(
            f"dostk was built for instruction sets that this processor lacks; {remedy}"
        )
    name = os.environ.get("DOSTK_SIMD", "").strip().lower() or usable[0]
    if name not in usable:
        raise ImportError(
            f"DOSTK_SIMD={name!r} is not an instruction set that was built and that this processor "
            f"runs. Choose one of {', '.join(usable)}, or unset it; {remedy}"
        )
    return name


INSTRUCTION_SET = _choose()


def load_kernels(name: str, instruction_set: str = INSTRUCTION_SET) -> ModuleType:
    """Return the build of a vector kernel: "rbm._kernels" is ``dostk/rbm/_kernels.pyx``."""
    return importlib.import_module(f"dostk._simd.{name.replace('.', '_')}_{instruction_set}")
