"""The search for a posterior mode."""
