"""Callbacks for other libraries' trainers. Each module imports its library, and nothing else does."""
