"""What a model is for: the examples, how each kind of model takes them, and the metric."""
