"""Checks of what users pass in, and fits that succeed whole or change nothing."""
