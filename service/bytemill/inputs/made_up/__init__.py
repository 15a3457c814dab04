"""Inputs for when there are no real ones: for trial runs, comparing precisions, `inspect` and load tests."""
