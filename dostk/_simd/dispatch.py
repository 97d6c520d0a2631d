"""The choice of instruction set, and of the kernels built for it."""

import importlib
import os
from types import ModuleType

from dostk._simd._cpu import supported


def _choose() -> str:
    usable = supported()
    name = os.environ.get("DOSTK_SIMD", "").strip().lower() or usable[0]
    if name not in usable:
        raise ImportError(
            f"DOSTK_SIMD={name!r} is not an instruction set that this processor runs; "
            f"choose one of {', '.join(usable)}, or unset it."
        )
    return name


INSTRUCTION_SET = _choose()


def load_kernels(name: str, instruction_set: str = INSTRUCTION_SET) -> ModuleType:
    """Return the build of a vector kernel: "rbm._kernels" is ``dostk/rbm/_kernels.pyx``."""
    return importlib.import_module(f"dostk._simd.{name.replace('.', '_')}_{instruction_set}")
