"""Sampling and optimization of a model, and their output."""
