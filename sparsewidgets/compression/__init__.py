"""From a plan to a Model. Each step takes a Model and gives another, whose layers are made as they are read."""
