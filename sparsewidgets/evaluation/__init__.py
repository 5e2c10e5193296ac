"""What pruning costs: sensitivity by layer, and the search for a sparsity."""
