"""Exact array work in chunks: keys, quantiles, bins and number formats."""
