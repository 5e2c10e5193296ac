"""What the Explorer ranks and measures of one model."""
