"""The samplers. They know what they count only through ``_model.Model``, and are not public.

A *schedule* takes a request and returns a measurement; see ``_schedule.py``.
"""
