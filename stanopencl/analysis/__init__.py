"""Analyses of the IR. None of them modifies it."""
