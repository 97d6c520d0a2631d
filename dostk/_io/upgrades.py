"""One upgrade per format version. Each rewrites one record, before its object is built.

The names in an upgrade are those of its two versions, and stay as they are when the code changes.
Early pickles do not tell their version, so an upgrade must leave a later record as it is.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

Sections = dict[str, dict[str, Any]]


class Record(NamedTuple):
    name: str
    sections: Sections

    def edited(
        self, section: str, renamed: dict[str, str] | None = None, **defaults: object
    ) -> "Record":
        values = {(renamed or {}).get(key, key): v for key, v in self.sections[section].items()}
        return Record(self.name, self.sections | {section: defaults | values})


Build = Callable[[Record], object]

_V1_BINARY = " _coding _seed _cache"
_V1_DOS = "dos_ coefs_ classes_ converged_ n_steps_ n_round_trips_ resumed_from_step_ _data _voters"
_V1_ATTRIBUTES = {
    "Pipeline": "",
    "WangLandauDoS": _V1_DOS,
    "JointWangLandauDoS": _V1_DOS,
    "ExactDoS": _V1_DOS + " _counts_by_part",
    "GlobalScaler": "mean_ scale_",
    "ImageResizer": "image_shape_ _size _n_features_out",
    "GaussianClone": "classes_ means_ variance_ _factors",
    "HierarchicalFeatureModel": "order_ flips_ g_ g_se_ critical_distance_" + _V1_BINARY,
    "PairwiseIsing": "couplings_ fields_ method_ n_iter_ converged_ _anchors" + _V1_BINARY,
    "StackedRBM": "coefs_ visible_biases_ hidden_biases_ learning_curves_ n_updates_ "
    "resumed_from_step_ _progress _n_features_out" + _V1_BINARY,
}
_V1_COMMON = " n_features_in_ feature_names_in_ _sklearn_output_config"

_V2_CLASSES = {
    "Network": "SignNetwork",
    "Dataset": "SignData",
    "Compasses": "CollectiveVariables",
    "Survey": "Histogram",
}
_V2_RENAMED = {
    "Block": {"weights": "states", "compass": "variable", "blurred": "miscounted"},
    "Estimate": {"n_bursts": "n_partial_sweeps"},
    "AdaptiveState": {
        "compasses": "variables",
        "survey": "histogram",
        "log_weights": "bias",
        "narrow": "approximate",
        "n_bursts": "n_partial_sweeps",
    },
}
_V2_ADDED: Sections = {
    "Compasses": {"n_parts": 0},
    "Block": dict.fromkeys(
        ["part_visits", "part_moments", "extremes", "extreme_costs", "noted", "notes"]
    ),
    "Estimate": dict.fromkeys(["deviations", "parts", "cell_deviations"]),
    "DensityOfStates": {
        "energies": None,
        "bin_edges": None,
        "log_volume": None,
        "quantity": "errors",
        "approximate": False,
        "entropy_lower_bound": None,
        "_spectrum": None,
    },
    "AdaptiveState": {"known": None, "searched_at": 0, "n_searched_cells": 0, "pool": None},
}


def _to_version_2(record: Record, build: Build) -> Record:
    name, sections = record
    if "fields" in sections:
        record = record.edited("fields", _V2_RENAMED.get(name), **_V2_ADDED.get(name, {}))
        return record._replace(name=_V2_CLASSES.get(name, name))
    if "extra" not in sections:
        own, attributes = (_V1_ATTRIBUTES[name] + _V1_COMMON).split(), sections["state"].items()
        state = {key: value for key, value in attributes if key in own}
        extra = {key: value for key, value in attributes if key not in own}
        record = Record(name, sections | {"state": state, "extra": extra})
    if "_voters" in sections["state"]:
        return record.edited("state", _levels=None, _learned=None, min_log_probability_=-inf)
    if "couplings_" in sections["state"]:
        return record.edited("state", synchrony_=None, _evidence=None)
    return record


_V3_RENAMED = {
    "Block": {"level": "energy_cell", "share": "visit_weight"},
    "CountedLevels": {"log_share": "log_probability"},
    "Estimate": {"log_share": "log_probability", "se_by_energy": "se_by_level"},
}
_V3_ADDED: Sections = {
    "DensityOfStates": {"probably_too_low": None},
    "Block": {"observed": None},
    "Cooling": {"missed": 0.0},
    "RbmState": {"rounded": False},
    "SampledSystem": {"observables": None},
    "Spectrum": {"reach": (-inf, inf)},
}


def _to_version_3(record: Record, build: Build) -> Record:
    if "fields" not in record.sections:
        return record
    return record.edited("fields", _V3_RENAMED.get(record.name), **_V3_ADDED.get(record.name, {}))


_V4_ADDED: Sections = {
    "AnnealedFindings": {"rough": None},
    "AnnealedLosses": {"rough": None},
    "Ladder": {"rough": False},
    "SampledSystem": {"overlaps": None},
    "Spectrum": {"cuts": (-inf, inf)},
    "ModulePrior": {"masks": {}},
    "ModuleTask": {
        "chunk_size": 2**62,
        "shares": np.ones(1),
        "squashed": "",
        "fresh_norms": (),
        "batched": True,
    },
}


def _of(name: str, **fields: object) -> Record:
    return Record(name, {"fields": fields})


def _to_version_4(record: Record, build: Build) -> Record:
    name, values = record.name, record.sections.get("fields") or record.sections["state"]
    if name == "HierarchicalFeatureModel" and "g_" in values:
        return record.edited("state", g_in_sample_=values["g_"])
    if name == "PairwiseIsing" and "couplings_" in values:  # its penalty was centred on nothing
        return record.edited("state", _centre=(0 * values["fields_"], inf))
    if name == "StackedRBM" and "coefs_" in values:
        return record.edited("state", _kept=None, _n_rows=0, _pending=False)
    if name == "Block" and "part_visits" in values:
        parts = {"visits": values["part_visits"], "moments": values["part_moments"]}
        parts |= {key: values[key] for key in ("extremes", "extreme_costs")}
        notes = {"states": values["noted"], "places": values["notes"]}
        moved = ("part_visits", "part_moments", "extremes", "extreme_costs", "noted", "notes")
        return _of(
            name,
            **{key: value for key, value in values.items() if key not in moved},
            parts=None if parts["visits"] is None else build(_of("Parts", **parts)),
            notes=None if notes["places"] is None else build(_of("Notes", **notes)),
            sample=None,
        )
    if "least_earlier_error" in values:  # the state of either schedule
        rest = {key: value for key, value in values.items() if not key.endswith("error")}
        table = np.array([[0, values["least_earlier_error"], 0], [1, values["error"], 0]])
        rest |= {"shorter": None} if name == "AnnealingState" else {"paid_for": 0}
        return _of(name, **rest, checks=build(_of("Checks", table=table, passed=False)))
    if name == "AnnealedTally":
        return record.edited("fields", variances=np.zeros(len(values["visits"])), sample=None)
    if name == "AnnealingPass":
        now = np.concatenate([[], *(group.log_weights for group in values["groups"])])
        rows = [np.tile(now, (len(seen) + 1, 1)) for seen in values["seen"]]
        return record.edited("fields", heats=False, cooled=False, variance=0.0, log_weights=rows)
    if name == "SampledModule" and values["task"].loss != "errors":
        return _of(name, **values | {"units": np.r_[values["units"][0], inf]})
    if name in _V4_ADDED:
        return record.edited("fields", **_V4_ADDED[name])
    if name == "Reservoir":
        return _of(name, **{key: values[key] for key in ("states", "origins", "mass")})
    if name == "SignNetwork":
        n_features, *widths, n_outputs = values["sizes"]
        layers = [build(_of("Dense", n_units=width, activation="sign")) for width in widths]
        shape = {"n_features": n_features, "n_outputs": n_outputs}
        network = build(_of("LayeredNetwork", layers=layers))
        return _of("Architecture", network=network, **shape, values=(-1, 1), intercept=0.0)
    if name in ("SignData", "GeneralData"):
        plain = {"loss": "errors", "row_weights": None, "factors": None}
        return record.edited("fields", {"network": "architecture"}, **plain)._replace(name="Data")
    if values.get("_levels", "absent") is None:  # in version 1, each error count was a level
        entropy = getattr(values["dos_"], "marginal", values["dos_"]).entropy  # type: ignore[union-attr]
        grid = {"origin": -0.5, "width": 1.0, "count": len(entropy), "shift": 0}
        binning = build(_of("Binning", levels=build(_of("Levels", **grid, on_grid=True))))
        levels = build(_of("CountedLevels", binning=binning, log_probability=entropy))
        return Record(name, record.sections | {"state": values | {"_levels": levels}})
    if name == "Custom" and isinstance(energy := values["energy"], partial):
        is_ours = getattr(energy.func, "stands_for", None)
        ours = is_ours and build(_of(is_ours, terms=tuple(energy.args[0])))
        return _of(name, **values | {"energy": ours or energy})
    return record


_UPGRADES = [_to_version_2, _to_version_3, _to_version_4]
FORMAT_VERSION = len(_UPGRADES) + 1


def upgrade(record: Record, version: int, build: Build) -> Record:
    """Return the record that the present version would have written."""
    if version > FORMAT_VERSION:
        raise ValueError(f"This {record.name} has format version {version}. Upgrade dostk.")
    try:
        for step in _UPGRADES[version - 1 :]:
            record = step(record, build)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{record.name} lacks what version {version} has: {error}") from error
    return record
