"""The `bytemill` command: one module for each subcommand."""
