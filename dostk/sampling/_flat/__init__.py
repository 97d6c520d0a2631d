"""The flat-histogram schedule, which users know as "adaptive". Start reading at ``walk.py``."""
