"""Warnings that point at the user's own line, however deep in dostk they arise."""

import inspect
import warnings

# A call passes through these on its way from the user, as in a pipeline or a grid search.
INTERMEDIARIES = {"dostk", "sklearn", "joblib", "contextlib"}


def warn(category: type[Warning], message: str) -> None:
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_back and _package_of(frame.f_globals) in INTERMEDIARIES:
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def _package_of(namespace: dict[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]
