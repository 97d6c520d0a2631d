"""The largest networks and data sets that are counted."""

from dostk._validation.checks import check_limit

MAX_ROWS = 100_000
MAX_WEIGHTS = 1_000_000
MAX_ROWS_TIMES_WEIGHTS = 10**9
MAX_ROWS_TIMES_UNITS = 10**7


def check_size(n_weights: int, n_units: int, n_rows: int) -> None:
    advice = "Use fewer rows or a smaller network."
    check_limit("rows", n_rows, MAX_ROWS, "Take a subset, for instance with select_classes.")
    check_limit("weights", n_weights, MAX_WEIGHTS, advice)
    check_limit("rows × weights", n_rows * n_weights, MAX_ROWS_TIMES_WEIGHTS, advice)
    check_limit("rows × units", n_rows * n_units, MAX_ROWS_TIMES_UNITS, advice)
