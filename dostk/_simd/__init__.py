"""Vectors, instruction sets and random streams."""
