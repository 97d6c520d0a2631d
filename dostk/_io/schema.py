"""What a file holds of each class. A change to a schema needs an upgrade in ``upgrades.py``."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

State = dict[str, dict[str, Any]]
T = TypeVar("T", bound=type)

# What scikit-learn itself sets on any estimator.
COMMON_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "_sklearn_output_config")
UNSTORED_ATTRIBUTES = ("_metadata_request",)  # it has no stable form


class RecordSchema(NamedTuple):
    """A dataclass. Every key is required, and the constructor checks the values."""

    name: str
    cls: Any
    keys: tuple[str, ...]

    @property
    def sections(self) -> set[str]:
        return {"fields"}

    def to_state(self, record: Any) -> State:
        return {"fields": {key: getattr(record, key) for key in self.keys}}

    def from_state(self, state: State) -> Any:
        fields = dict(state["fields"])
        if set(fields) != set(self.keys):
            raise ValueError(f"{self.name} has the fields {sorted(fields)}")
        attached = [field.name for field in dataclasses.fields(self.cls) if not field.init]
        later = {key: fields.pop(key) for key in attached if key in fields}
        record = self.cls(**fields)
        vars(record).update(later)
        return record


class EstimatorSchema(NamedTuple):
    """Parameters, the fitted attributes that it has, and any that its user added."""

    name: str
    cls: Any
    keys: tuple[str, ...]

    @property
    def sections(self) -> set[str]:
        return {"params", "state", "extra"}

    def to_state(self, estimator: Any) -> State:
        params, attributes = estimator.get_params(deep=False), vars(estimator)
        params |= getattr(estimator, "_params_without_code", dict)()
        known = {*params, *self.keys, *UNSTORED_ATTRIBUTES}
        return {
            "params": params,
            "state": {key: attributes[key] for key in self.keys if key in attributes},
            "extra": {key: value for key, value in attributes.items() if key not in known},
        }

    def from_state(self, state: State) -> Any:
        unexpected = [key for key in state["state"] if key not in self.keys]
        unexpected += [key for key in state["extra"] if hasattr(self.cls, key)]
        unexpected += state["params"].keys() - inspect.signature(self.cls).parameters
        if unexpected:
            raise ValueError(f"{self.name} has the attributes {unexpected}")
        estimator = self.cls(**state["params"])
        vars(estimator).update(state["extra"] | state["state"])
        return estimator


Schema = RecordSchema | EstimatorSchema
SCHEMAS_BY_NAME: dict[str, Schema] = {}
SCHEMAS_BY_CLASS: dict[type, Schema] = {}


def check_sections(node: dict[str, Any], sections: set[str]) -> None:
    """Check that an object's entry in a file has its class and these mappings, and no more."""
    mappings = all(isinstance(node.get(section), dict) for section in sections)
    if not mappings or not isinstance(node["class"], str) or len(node) != 1 + len(sections):
        raise ValueError(f"{node['class']} has the sections {sorted(node)}")


def stored(name: str, *keys: str) -> Callable[[T], T]:
    """Let files hold a class under ``name``, by the attributes that ``keys`` list with spaces."""

    def register(cls: T) -> T:
        listed = tuple(" ".join(keys).split())
        SCHEMAS_BY_NAME[name] = SCHEMAS_BY_CLASS[cls] = (
            EstimatorSchema(name, cls, listed + COMMON_ATTRIBUTES)
            if issubclass(cls, BaseEstimator)
            else RecordSchema(name, cls, listed)
        )
        return cls

    return register


stored("Pipeline")(Pipeline)
