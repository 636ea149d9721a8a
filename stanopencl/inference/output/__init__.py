"""The output of a run: Stan CSV files or a Zarr store."""
