"""`python -m bytemill` is the `bytemill` command."""

from bytemill.cli.main import main

if __name__ == "__main__":
    main()
