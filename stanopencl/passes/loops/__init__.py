"""Passes that restructure loops."""
