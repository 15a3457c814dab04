"""Checks on published models, which they download. `make test-published` runs them, and `make test` does not."""
