"""Models behind a queue: the repository, residency, scheduling and counters. Nothing here knows HTTP."""
