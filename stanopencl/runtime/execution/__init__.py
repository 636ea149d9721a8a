"""Binds a compiled program to its sizes and device, and launches it."""
