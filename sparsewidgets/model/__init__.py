"""A model as named layers that can be read, and the live modules behind it."""
