"""The Open Inference Protocol over HTTP: a FastAPI app, and the processes that serve it."""
