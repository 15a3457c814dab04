"""Sizes that only a request fixes, as formulas, and what can be proved about them."""
