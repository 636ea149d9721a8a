"""Metrics for NUTS, and their estimation from draws, gradients and curvature."""
