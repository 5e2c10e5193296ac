"""Which channels and blocks of a model can be removed, and what goes with them."""
