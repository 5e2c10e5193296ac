"""Finding the best model, comparing models, and the report."""
