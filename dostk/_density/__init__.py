"""What a result is. This package works on plain arrays, and knows no schedule and no network.

A schedule hands over a ``measurement`` on some ``levels``, with ``diagnostics``. ``assembly`` sums
it into the user's bins, as a ``density_of_states``, and ``verdict`` says whether it converged.
"""
