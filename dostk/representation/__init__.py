"""Measures of what the layers of a network learn, with their controls."""

from dostk.representation._activations import activations
from dostk.representation._measures import (
    interaction_strengths,
    plasticity,
    relevance,
    resolution,
    unit_entropies,
)
from dostk.representation._report import layer_report
from dostk.representation._summary import summarize_report

__all__ = [
    "activations",
    "interaction_strengths",
    "layer_report",
    "plasticity",
    "relevance",
    "resolution",
    "summarize_report",
    "unit_entropies",
]
