"""Running a model a block at a time, with the outputs of the earlier blocks replayed."""
