"""Taking a fitted estimator: alone, at the end of a pipeline, or as the best of a search."""

from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

T = TypeVar("T")


def _best(model: Any) -> Any:
    if not hasattr(model, "refit"):
        return model
    check_is_fitted(model, "best_estimator_", msg="This %(name)s must be fitted, with refit=True.")
    return _best(model.best_estimator_)


def last_step(model: Any) -> Any:
    """Return anything that is neither a pipeline nor a search as it is."""
    return last_step(model[-1]) if isinstance(model := _best(model), Pipeline) else model


def final_step(model: BaseEstimator, kind: type[T], name: str | None = None) -> T:
    if not isinstance(last := last_step(model), kind):
        raise TypeError(
            f"Expected a fitted {name or kind.__name__}, or a pipeline or search that ends in one, "
            f"got {type(last).__name__}."
        )
    check_is_fitted(last)
    return last


def final_input(model: BaseEstimator, X: Any) -> Any:
    """Return ``X`` as the last step of ``model`` sees it."""
    if not isinstance(model := _best(model), Pipeline):
        return X
    return final_input(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
