"""How much of MiniLM's speed on batches is left over HTTP, when each caller sends one short text."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..prose import short_texts
from ..report import Table, figure
from ..settings import Settings
from ..text import converted, downloaded, token_count
from ..timing import Contender, take_turn
from .servers import Request, bytemill_server, model_path
from .throughput import TURNS, can_run_wrk, load_with_wrk

CALLERS, TEXTS = 16, 256
NOTE = (
    f"MiniLM in int8 on /v1/embeddings, with {CALLERS} callers that each send one short text at a time. The share is "
    "of the tokens a second that the same texts get in process, as one batch. Latency is in milliseconds."
)


def run(settings: Settings) -> Iterator[Table]:
    forms = [form for form in ("base64", "float") if settings.wants(f"minilm, {form}")]
    if not (forms and can_run_wrk("text_serving", settings) and (source := downloaded("minilm"))):
        return
    table, texts = Table("text_serving", NOTE), short_texts(TEXTS)
    with tempfile.TemporaryDirectory() as folder:
        model = converted(source, "int8", model_path(Path(folder), "minilm"))
        batch, tokens = Contender(lambda: model.run({"text": texts})), token_count(model, texts)
        with bytemill_server(Path(folder), "--preload", "minilm") as server:
            for form in forms:
                fields = {"model": "minilm", "encoding_format": form}  # as OpenAI's client sends them
                bodies = "\n".join(json.dumps({"input": text} | fields) for text in texts)
                request, turns = Request("/v1/embeddings", bodies.encode(), None), []
                for _ in range(TURNS):
                    turn = load_with_wrk(server, request, settings, connections=CALLERS, body_per_line=True)
                    turns.append(turn | {"batch": tokens / take_turn(batch, 0.5)})
                middle = {key: statistics.median(turn[key] for turn in turns) for key in turns[0]}
                served = middle["per_second"] * tokens / TEXTS
                table.add(
                    {
                        "Reply": f"minilm, {form}",
                        "Requests/s": figure(middle["per_second"]),
                        "Tokens/s": figure(served),
                        "In process": figure(middle["batch"]),
                        "Share": f"{served / middle['batch']:.0%}",
                        "p50": figure(middle["p50_ms"]),
                        "p99": figure(middle["p99_ms"]),
                        "Resident MiB": figure(server.memory_mib("VmRSS")),
                    }
                )
    yield table
