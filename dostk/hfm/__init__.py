"""The hierarchical feature model: ``p(h)`` is proportional to ``exp(-g H)``.

``H = max(m - 1, 0)``, where m is the position, from 1, of the last unit that is on. The model is
critical at ``g = ln 2``.
"""

from dostk.hfm._estimator import HierarchicalFeatureModel
from dostk.hfm._theory import energy_variance, log_partition, magnetization, mean_energy

__all__ = [
    "HierarchicalFeatureModel",
    "energy_variance",
    "log_partition",
    "magnetization",
    "mean_energy",
]
