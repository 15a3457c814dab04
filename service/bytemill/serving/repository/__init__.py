"""The model repository on disk: reading it, following it and changing it. Nothing here loads a model."""
