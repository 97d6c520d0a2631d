"""Population annealing, which users know as "anneal". Start reading at ``passes.py``.

It is handed its moves as a ``Path``, and knows only how to move, weigh and copy states.
"""
