"""How the walkers of both engines are steered and paced.

The number of errors E is a poor guide to rare levels: it is flat almost everywhere, and solutions
are isolated. A clipped hinge also measures how badly each row fails, up to a cap, so it slopes
toward solutions and is 0 exactly on them. Its mirror image leads toward E = P. But where no
solution exists, the networks with the fewest errors need not have a low hinge, so walkers steer
by E as well.
"""

# A row's cost stops growing at this many standard deviations of the output's sum. The hinge
# climbs in steps of about HINGE_STEP of them. Outputs of hidden units move in whole steps.
HINGE_CAP = 0.5
HINGE_CAP_BEHIND_HIDDEN_UNITS = 1.0
HINGE_STEP = 0.05
# Walkers are recorded once per unit, or after this many proposals in units with many inputs.
SHORT_PARTIAL_SWEEP = 32
# A proposal costs about as much as (rows + OVERHEAD_IN_ROWS) row updates.
OVERHEAD_IN_ROWS = 100


def most_hinge_bins(n_values: int) -> int:
    """Keep a guide's table small, also with ``n_values`` on a second axis."""
    return max(min(2**12, 2**15 // n_values), 8)
