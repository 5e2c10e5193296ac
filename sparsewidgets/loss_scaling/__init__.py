"""Number formats, loss scalers, and what their histories mean."""
