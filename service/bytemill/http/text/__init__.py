"""The routes for text models, a file for each API that they follow."""
