"""Running data through a private copy of a model."""
