"""Operators on NumPy arrays, and the only users of the native library."""
