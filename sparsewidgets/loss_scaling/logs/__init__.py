"""A training log as a history: the loss scaler's lines, and the losses and gradient norms between them."""
