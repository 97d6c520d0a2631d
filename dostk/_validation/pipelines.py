"""Taking a fitted estimator, alone or at the end of a pipeline."""

from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

T = TypeVar("T")


def final_step(model: BaseEstimator, kind: type[T], name: str | None = None) -> T:
    last = model[-1] if isinstance(model, Pipeline) else model
    if not isinstance(last, kind):
        raise TypeError(
            f"Expected a fitted {name or kind.__name__}, or a pipeline that ends in one, got "
            f"{type(last).__name__}."
        )
    check_is_fitted(last)
    return last


def final_input(model: BaseEstimator, X: Any) -> Any:
    """Return ``X`` as the last step of ``model`` sees it."""
    return model[:-1].transform(X) if isinstance(model, Pipeline) and len(model) > 1 else X
