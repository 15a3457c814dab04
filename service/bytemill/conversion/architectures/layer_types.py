"""Which layers attend to a whole text, and which only within a window."""

from bytemill.conversion.sources.config import Config

GLOBAL, LOCAL = "full_attention", "sliding_attention"


def layer_types(config: Config, count: int) -> list[str]:
    """GLOBAL or LOCAL for each layer, or none where config.json has no such list."""
    types: list[str] = config.get("layer_types", [])
    if not all(kind in (GLOBAL, LOCAL) for kind in types):
        raise config.unsupported("layer_types", f"each must be {GLOBAL} or {LOCAL}")
    if len(types) not in (0, count):
        raise config.invalid("layer_types", "a list with an entry for each layer")
    return types
