"""The load tester behind `bytemill load`, for any Open Inference Protocol server."""
