"""Everything that knows how the transformers library names, builds and saves a model."""
