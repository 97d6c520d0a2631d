"""What a file or a pickle holds of each class: a *record* of named sections of plain values.

A change to a schema needs an upgrade in ``upgrades.py``.
"""

import copyreg
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from dostk._io.upgrades import FORMAT_VERSION, Record, Sections, upgrade

T = TypeVar("T", bound=type)

# What scikit-learn itself sets on any estimator.
COMMON_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "_sklearn_output_config")
UNSTORED_ATTRIBUTES = ("_metadata_request",)  # it has no stable form


class RecordSchema(NamedTuple):
    """A dataclass. A file has all of ``keys``, and the constructor checks the values."""

    name: str
    cls: type
    keys: tuple[str, ...]

    def sections(self, attributes: dict[str, object]) -> Sections:
        names = {field.name for field in dataclasses.fields(self.cls)}
        return {"fields": {key: value for key, value in attributes.items() if key in names}}

    def without_code(self, thing: object) -> Sections:
        return {"fields": {key: getattr(thing, key) for key in self.keys}}

    def check(self, sections: Sections) -> None:
        if list(sections) != ["fields"] or set(sections["fields"]) != set(self.keys):
            raise ValueError(f"{self.name} has the fields {[*map(sorted, sections.values())]}")

    def build(self, sections: Sections) -> object:
        fields = self.sections(sections["fields"])["fields"]
        attached = [field.name for field in dataclasses.fields(self.cls) if not field.init]
        later = {key: fields.pop(key) for key in attached if key in fields}
        thing = self.cls(**fields)
        vars(thing).update(later)
        return thing


class EstimatorSchema(NamedTuple):
    """Parameters, the fitted attributes that it has, and any that its user added."""

    name: str
    cls: type
    keys: tuple[str, ...]

    def sections(self, attributes: dict[str, object]) -> Sections:
        sections: Sections = {"params": {}, "state": {}, "extra": {}}
        params = inspect.signature(self.cls).parameters
        for key, value in attributes.items():
            section = "params" if key in params else "state" if key in self.keys else "extra"
            sections[section][key] = value
        return sections

    def without_code(self, thing: object) -> Sections:
        stable = {
            key: value for key, value in vars(thing).items() if key not in UNSTORED_ATTRIBUTES
        }
        return self.sections(stable | getattr(thing, "_params_without_code", dict)())

    def check(self, sections: Sections) -> None:
        if set(sections) != {"params", "state", "extra"}:
            raise ValueError(f"{self.name} has the sections {sorted(sections)}")
        unexpected = [key for key in sections["state"] if key not in self.keys]
        unexpected += [key for key in sections["extra"] if hasattr(self.cls, key)]
        unexpected += sections["params"].keys() - inspect.signature(self.cls).parameters
        if unexpected:
            raise ValueError(f"{self.name} has the attributes {unexpected}")

    def build(self, sections: Sections) -> object:
        estimator = self.cls(**sections["params"])
        vars(estimator).update(sections["extra"] | sections["state"])
        return estimator


class BunchSchema(NamedTuple):
    """A Bunch with methods. Its entries may have any names."""

    name: str
    cls: type

    def sections(self, entries: dict[str, object]) -> Sections:
        return {"fields": {"entries": dict(entries)}}

    def without_code(self, thing: Any) -> Sections:
        return self.sections(thing)

    def check(self, sections: Sections) -> None:
        RecordSchema(self.name, self.cls, ("entries",)).check(sections)

    def build(self, sections: Sections) -> object:
        return self.cls(**sections["fields"]["entries"])


Schema = RecordSchema | EstimatorSchema | BunchSchema
SCHEMAS_BY_NAME: dict[str, Schema] = {}
SCHEMAS_BY_CLASS: dict[type, Schema] = {}


def stored(name: str, *keys: str) -> Callable[[T], T]:
    """Let files and pickles hold a class under ``name``.

    ``keys`` list, with spaces, the attributes that a file holds. A pickle also holds the others,
    such as the user's functions.
    """

    def register(cls: T) -> T:
        listed = tuple(" ".join(keys).split())
        SCHEMAS_BY_NAME[name] = SCHEMAS_BY_CLASS[cls] = (
            EstimatorSchema(name, cls, listed + COMMON_ATTRIBUTES)
            if issubclass(cls, BaseEstimator)
            else BunchSchema(name, cls)
            if issubclass(cls, Bunch)
            else RecordSchema(name, cls, listed)
        )
        if cls is not Pipeline and not issubclass(cls, Bunch):
            for attribute, value in _pickling(name).items():
                setattr(cls, attribute, value)
        return cls

    return register


def build(record: Record, version: int = FORMAT_VERSION, checked: bool = False) -> Any:
    """Return the object of a record of some format version, whose own values are built already."""
    name, sections = upgrade(record, version, build)
    if name not in SCHEMAS_BY_NAME:
        raise ValueError(f"there is no class {name}")
    if checked:
        SCHEMAS_BY_NAME[name].check(sections)
    return SCHEMAS_BY_NAME[name].build(sections)


def stand_in(name: str) -> type:
    """Return a class whose instances turn into what was stored as ``name``, once unpickled."""
    return type(name, (), {"__setstate__": _pickling(name)["__setstate__"]})


def unpickled(name: str) -> object:
    """Return a blank for a pickle to fill. It is all that dostk's pickles name."""
    return stand_in(name)()


unpickled.__module__ = "dostk"


def _pickling(name: str) -> dict[str, Callable[..., object]]:
    def reduce(self: object) -> tuple[object, ...]:
        schema = SCHEMAS_BY_NAME[name]
        sections = schema.sections(getattr(self, "_portable_attributes", self.__dict__.copy)())
        if type(self) is schema.cls:
            return unpickled, (name,), (FORMAT_VERSION, sections)
        return vars(copyreg)["__newobj__"], (type(self),), (FORMAT_VERSION, sections)  # a user's

    def setstate(self: object, state: tuple[int, Sections] | dict[str, object]) -> None:
        if isinstance(state, dict):  # before format version 4: bare attributes, and no version
            schema = SCHEMAS_BY_NAME.get(name)
            is_estimator = isinstance(schema, EstimatorSchema)
            state = 1, schema.sections(state) if schema and is_estimator else {"fields": state}
        built = build(Record(name, state[1]), state[0])
        if not isinstance(self, type(built)):
            self.__class__ = type(built)
        vars(self).update(vars(built))

    return {"__reduce__": reduce, "__setstate__": setstate}


stored("Pipeline")(Pipeline)
