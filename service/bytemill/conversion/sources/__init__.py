"""Finding a model's files, on disk or on the hub, and reading them as their makers' libraries would."""
