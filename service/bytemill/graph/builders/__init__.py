"""How nodes are made, by operators and rewrites alike. Whatever can be computed at load is."""
