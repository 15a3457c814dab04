"""The public layers: operators on NumPy arrays, which are checked and packed once and called many times."""
