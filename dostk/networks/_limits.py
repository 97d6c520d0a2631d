"""The largest networks and data sets that are counted."""

from dostk._validation.checks import check_limit
from dostk.networks._architecture import Architecture

MAX_ROWS = 100_000
MAX_WEIGHTS = 1_000_000
MAX_ROWS_TIMES_WEIGHTS = 10**9
MAX_ROWS_TIMES_UNITS = 10**7
MAX_ROWS_TIMES_CONVOLVED = 4 * MAX_ROWS_TIMES_UNITS  # before pooling
# The seconds that one walker's first step takes for each of those, and that a fit may run over.
SECONDS_PER_CONVOLVED, SECONDS_OVER = 1.5e-8, 3


def check_size(n_weights: int, n_units: int, n_rows: int) -> None:
    advice = "Use fewer rows or a smaller network."
    check_limit("rows", n_rows, MAX_ROWS, "Take a subset, for instance with select_classes.")
    check_limit("weights", n_weights, MAX_WEIGHTS, advice)
    check_limit("rows × weights", n_rows * n_weights, MAX_ROWS_TIMES_WEIGHTS, advice)
    check_limit("rows × units", n_rows * n_units, MAX_ROWS_TIMES_UNITS, advice)


def check_network_size(network: Architecture, n_rows: int) -> None:
    check_size(network.n_weights, network.n_activations, n_rows)
    advice = "Use fewer rows, or fewer channels."
    size = n_rows * network.n_convolved
    check_limit("rows × units before pooling", size, MAX_ROWS_TIMES_CONVOLVED, advice)


def check_time(network: Architecture, n_rows_in_all: int, seconds: float) -> None:
    """Every walker must go through its rows once before there is any result."""
    if (
        needed := SECONDS_PER_CONVOLVED * n_rows_in_all * network.n_convolved
    ) > seconds + SECONDS_OVER:
        raise ValueError(
            f"The walkers' first step takes about {needed:.0f} s for this convolution, which is "
            "more than max_time. Raise it, use fewer rows, or take schedule='anneal'."
        )
