"""Tells the operator that texts are being cut, without a line for each request."""

from cachetools import LRUCache

from bytemill.serving.telemetry import logs

_QUIET_NS = 60 * 10**9
_MOST_MODELS = 1024


class CutLog:
    """A model's first cut is logged at once. Later ones are added up, and logged with a cut at most once a minute."""

    def __init__(self) -> None:
        self._models: LRUCache[str, tuple[int, int]] = LRUCache(_MOST_MODELS)  # when the quiet ends, and texts unlogged

    def note(self, model: str, texts: int, max_tokens: int, now: int) -> None:
        quiet_until, unlogged = self._models.get(model, (now, 0))
        if now < quiet_until:
            self._models[model] = quiet_until, unlogged + texts
        else:
            self._models[model] = now + _QUIET_NS, 0
            logs.warning(
                "texts were cut to the model's token limit", model=model, texts=unlogged + texts, limit=max_tokens
            )
