"""The host back end: generates NumPy code for data-only computations."""
