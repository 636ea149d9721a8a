"""The front end: parsing and type checking of Stan programs."""
