"""The routes for tasks, a file for each API that they follow. A route only translates."""
