"""Passes that rewrite expressions and straight-line code."""
