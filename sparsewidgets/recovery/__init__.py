"""Winning quality back once weights are gone or rounded."""
