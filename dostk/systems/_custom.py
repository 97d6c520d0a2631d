"""Custom: a user's own energy, and the checks of its signature."""

import importlib
import inspect
import operator
import re
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from joblib import wrap_non_picklable_objects
from scipy import LowLevelCallable

from dostk._files.edges import MAX_SITES
from dostk._io.schema import stored
from dostk._validation.checks import check_int
from dostk.systems._potts import MAX_STATES

C_SIGNATURES = {
    "energy": "void (int8_t *, intptr_t, intptr_t, double *, void *)",
    "delta": "void (int8_t *, intptr_t, intptr_t, intptr_t, int8_t *, double *, void *)",
}
PYTHON_ARGUMENTS = {"energy": ("states",), "delta": ("states", "site", "values")}
# What ctypes, cffi and Cython call these types.
_SYNONYMS = {
    "int8_t": r"\b(signed char|byte|npy_int8|__pyx_t_\w*int8_t)\b",
    "intptr_t": r"\b(long long|longlong|long|int64_t|npy_intp|Py_ssize_t|ssize_t|ptrdiff_t)\b",
    "": r"\bconst\b|\s",
}


@stored("Custom", "n_sites energy n_states delta")
@dataclass(frozen=True, eq=False, repr=False)
class Custom:
    """Sites with values from 0 to ``n_states - 1``, and any finite energy.

    The energy of a state must depend on that state alone. Each call handles several walkers.

    Parameters
    ----------
    n_sites : int
        The length of a state.
    energy : callable, scipy.LowLevelCallable or numba cfunc
        In Python, ``energy(states)`` takes integers of shape (n_walkers, n_sites) and returns one
        energy per row. Compiled, it has the signature ::

            void energy(int8_t *states, intptr_t n_walkers, intptr_t n_sites,
                        double *out, void *user_data)

        and writes ``n_walkers`` energies to ``out``. Several threads may call it at once.
    n_states : int, default=2
        The number of values of a site, up to 127.
    delta : callable, scipy.LowLevelCallable, numba cfunc or None, default=None
        The change of each row's energy if ``states[:, site]`` became ``values``, which differ
        from it. In Python it is ``delta(states, site, values)``, and compiled ::

            void delta(int8_t *states, intptr_t n_walkers, intptr_t n_sites, intptr_t site,
                       int8_t *values, double *out, void *user_data)

        It is checked against ``energy`` before the run and after every sweep.

    Examples
    --------
    >>> from dostk import SystemDoS
    >>> from dostk.systems import Custom
    >>> dos = SystemDoS(random_state=0).fit(Custom(3, lambda s: s.sum(axis=1))).dos_
    >>> dos.energies, np.exp(dos.entropy).round()
    (array([0., 1., 2., 3.]), array([1., 3., 3., 1.]))
    """

    n_sites: int
    energy: Any
    _: KW_ONLY
    n_states: int = 2
    delta: Any = None

    def __post_init__(self) -> None:
        vars(self).update(
            n_sites=check_int("n_sites", self.n_sites, 1, MAX_SITES),
            n_states=check_int("n_states", self.n_states, 2, MAX_STATES),
        )
        compiled_form("energy", self.energy)
        if self.delta is not None:
            compiled_form("delta", self.delta)

    def __repr__(self) -> str:
        return f"<Custom: {self.n_sites} sites of {self.n_states} states>"

    def _portable_attributes(self) -> dict[str, object]:
        return vars(self) | {name: _portable(name, getattr(self, name)) for name in C_SIGNATURES}


def compiled_form(name: str, function: Any) -> Any:
    """Check the signature. Return a LowLevelCallable, or None for a Python function."""
    if _is_cfunc(function):
        function = function.ctypes
    if hasattr(function, "argtypes"):  # from ctypes
        if function.argtypes is None:
            raise TypeError(f"Set argtypes and restype of {name} to {C_SIGNATURES[name]}.")
        function = LowLevelCallable(function)
    if isinstance(function, LowLevelCallable):
        if _plain(function.signature) != _plain(C_SIGNATURES[name]):
            raise TypeError(
                f"A compiled {name} must have the signature {C_SIGNATURES[name]}, but it has "
                f"{function.signature}. See help(dostk.systems.Custom)."
            )
        return function
    arguments = PYTHON_ARGUMENTS[name]
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise TypeError(
            f"{name} must be a function with the signature {name}({', '.join(arguments)}): {error}."
        ) from error
    except ValueError:
        pass  # a built-in function that does not tell its signature
    return None


def _is_cfunc(function: object) -> bool:
    return hasattr(function, "ctypes") and hasattr(function, "native_name")


def _plain(signature: str) -> str:
    for word, pattern in _SYNONYMS.items():
        signature = re.sub(pattern, word, signature)
    return signature


def _portable(name: str, function: Any) -> Any:
    """Return what can stand for a function in another process."""
    if _is_cfunc(function):
        options = function._compiler.targetoptions | {"locals": function._compiler.locals}
        compiler = _Call(partial(importlib.import_module("numba").cfunc, **options), function._sig)
        source = wrap_non_picklable_objects(function.__wrapped__, False)
        return _Call(operator.call, compiler, source)
    if function is not None and compiled_form(name, function) is not None:
        raise TypeError(
            f"The compiled {name} is an address in this process, so it cannot be pickled or sent "
            "to a cluster. Use threads, a numba cfunc or a Python function."
        )
    return function


class _Call:
    """It is unpickled as the result of a call."""

    def __init__(self, function: object, *arguments: object) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[object, ...]:
        return self.call
