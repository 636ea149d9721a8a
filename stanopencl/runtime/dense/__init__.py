"""Dense linear algebra routines, each of which uses the whole device."""
