"""Making a model really smaller: which channels and blocks can go, cutting them out, and checking the result."""
