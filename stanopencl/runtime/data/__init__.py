"""Reads and converts a model's data."""
