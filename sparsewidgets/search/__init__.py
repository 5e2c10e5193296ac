"""The search for the smallest or fastest model within a bound, and reports on what was measured."""
