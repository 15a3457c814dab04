"""Sharing a worker between requests: who gets in, which models are in memory, and who runs next."""
