"""Lowering of the typed syntax tree to the loop IR."""
