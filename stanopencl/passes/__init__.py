"""IR-to-IR transformations, and the manager that runs them."""
