"""The strength of interactions of each order (Orientale Caputo, figure 4)."""

from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import report_figure


def run(study: Study) -> Findings:
    return report_figure(study, [f"interaction_{order}" for order in (1, 2, 3, 4)])
