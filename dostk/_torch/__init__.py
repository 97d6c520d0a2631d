"""All that needs torch: reading modules, priors, and gradient moves.

``import dostk`` must work without torch, so only ``loading`` and ``records`` may be imported at the
top of a module elsewhere.
"""
