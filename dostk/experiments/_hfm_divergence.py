"""Each layer's divergence from the best HFM (Orientale Caputo, figure 11)."""

from dostk.experiments._study import Findings, Study
from dostk.experiments._thesis import report_figure


def run(study: Study) -> Findings:
    return report_figure(study, ["kl_hfm_sorted", "kl_hfm"])
