"""Each layer's divergence from the best pairwise model (Orientale Caputo, figure 3)."""

from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import report_figure


def run(study: Study) -> Findings:
    return report_figure(study, ["kl_pairwise", "unique_share"])
