"""Refitting the weights that are kept, so that each layer gives what it gave in the dense model."""
