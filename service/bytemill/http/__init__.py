"""The ASGI app: the routes of the Open Inference Protocol, of the text APIs and of the repository."""
