"""Threads, signals, budgets, progress and checkpoints."""
