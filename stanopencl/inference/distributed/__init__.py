"""Runs on several devices, in one process or over MPI."""
