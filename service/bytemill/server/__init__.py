"""Processes, start-up and draining, and the limits that a worker adds to uvicorn's connections."""
