"""Changing what is served, listing it, and keeping it up to date."""
