"""One upgrade per format version. Each rewrites a file's JSON tree, before any object is built.

The names in an upgrade are those of its two versions, and stay as they are when the code changes.
"""

from collections.abc import Callable
from typing import Any

from dostk._io.schema import check_sections

Node = dict[str, Any]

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
_V2_ADDED: dict[str, Node] = {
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


def _to_version_2(node: Node) -> Node:
    name = node["class"]
    check_sections(node, {"params", "state"} if name in _V1_ATTRIBUTES else {"fields"})
    if name in _V1_ATTRIBUTES:
        own = (_V1_ATTRIBUTES[name] + _V1_COMMON).split()
        state = {key: value for key, value in node["state"].items() if key in own}
        extra = {key: value for key, value in node["state"].items() if key not in own}
        if "dos_" in state:
            state |= {"_levels": None, "_learned": None, "min_log_probability_": {"float": "-inf"}}
        if name == "PairwiseIsing" and "couplings_" in state:
            state |= {"synchrony_": None, "_evidence": None}
        return node | {"state": state, "extra": extra}
    renamed = _V2_RENAMED.get(name, {})
    fields = {renamed.get(key, key): value for key, value in node["fields"].items()}
    return {"class": _V2_CLASSES.get(name, name), "fields": fields | _V2_ADDED.get(name, {})}


_V3_RENAMED = {
    "Block": {"level": "energy_cell", "share": "visit_weight"},
    "CountedLevels": {"log_share": "log_probability"},
    "Estimate": {"log_share": "log_probability", "se_by_energy": "se_by_level"},
}
_V3_ADDED: dict[str, Node] = {
    "DensityOfStates": {"probably_too_low": None},
    "Block": {"observed": None},
    "Cooling": {"missed": 0.0},
    "RbmState": {"rounded": False},
    "SampledSystem": {"observables": None},
    "Spectrum": {"reach": {"tuple": [{"float": "-inf"}, {"float": "inf"}]}},
}


def _to_version_3(node: Node) -> Node:
    renamed, added = _V3_RENAMED.get(node["class"], {}), _V3_ADDED.get(node["class"], {})
    if not (renamed or added):
        return node
    check_sections(node, {"fields"})
    fields = {renamed.get(key, key): value for key, value in node["fields"].items()}
    return node | {"fields": fields | added}


def _to_version_4(node: Node) -> Node:
    if node["class"] == "HierarchicalFeatureModel" and "g_" in node.get("state", {}):
        return node | {"state": node["state"] | {"g_in_sample_": node["state"]["g_"]}}
    return node


_UPGRADES = [_to_version_2, _to_version_3, _to_version_4]
FORMAT_VERSION = len(_UPGRADES) + 1


def upgrade(content: Any, version: int) -> Any:
    """Return the tree that the present version would have written."""
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    for step in _UPGRADES[version - 1 :]:
        content = _each_object(content, step)
    return content


def _each_object(node: Any, step: Callable[[Node], Node]) -> Any:
    if isinstance(node, list):
        return [_each_object(item, step) for item in node]
    if not isinstance(node, dict):
        return node
    if "class" not in node:
        return {key: _each_object(item, step) for key, item in node.items()}
    check_sections(node, node.keys() - {"class"})
    sections = {
        section: {key: _each_object(item, step) for key, item in content.items()}
        for section, content in node.items()
        if section != "class"
    }
    return step({"class": node["class"]} | sections)
