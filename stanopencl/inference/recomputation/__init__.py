"""Reductions over the draws of a variable that need not have been saved."""
