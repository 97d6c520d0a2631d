"""The flat-histogram sampler. It knows models only through ``_model.Model``, and is not public.

Start reading at ``_adaptive.py``.
"""
