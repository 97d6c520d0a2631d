"""Importing torch when it is first needed."""

import importlib
from typing import Any


def import_torch(user: str) -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise ImportError(f"{user} needs torch: pip install torch") from error
