"""Rounding weights: to 16-bit floats, or to grids with scales."""
