"""The one place that says the version."""

__version__ = "0.3.0"
