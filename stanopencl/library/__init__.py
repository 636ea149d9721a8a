"""The Stan function library, written in Stan on top of a table of primitives."""
