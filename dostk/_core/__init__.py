"""Machinery shared by every model."""
