"""Draws from normal approximations of the posterior: Pathfinder and Laplace."""
