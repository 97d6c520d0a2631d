"""The HFM's g, and its distance from ln 2 (Orientale Caputo, figures 7 and 10)."""

from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import report_figure


def run(study: Study) -> Findings:
    thesis = ["g_sorted_in_sample", "critical_distance_sorted_in_sample"]
    return report_figure(study, [*thesis, "g", "critical_distance"])
