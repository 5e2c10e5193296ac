"""The patterns that make a model really smaller: width and depth."""
