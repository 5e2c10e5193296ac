"""What can be said of a model's weights, and of what it computes."""
