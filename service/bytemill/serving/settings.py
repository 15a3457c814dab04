"""Everything that an operator can set, declared once. The flags, the variables and `create_app` all come from here."""

from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bytemill.binding.machine import usable_cpus
from bytemill.conversion.loading import Overrides, truncates_by_default
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.inputs.image_settings import DEFAULT_MAX_PIXELS
from bytemill.precisions import PRECISIONS, Precision
from bytemill.runtime import Cost
from bytemill.serving import setting_types as types
from bytemill.serving.affinity import Affinity, cpu_groups
from bytemill.serving.scheduling.memory import memory_limit
from bytemill.serving.setting_types import Count, Flag, Names, Seconds, Size, Timeout
from bytemill.wire.messages import MAX_STRINGS

KIB, MIB, GIB = 2**10, 2**20, 2**30
ALL_MODELS = "all"


class BadSetting(InvalidArgument):
    """One setting is wrong. Its name is kept apart, so that a command can give it as a flag or a variable."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: {reason}")
        self.name, self.reason = name, reason


class Settings(BaseModel):
    """One server's settings, in bytes and seconds. A field `cache_dir` is `--cache-dir` and `BYTEMILL_CACHE_DIR`.

    `threads`, `memory_budget` and the `max_queue` limits are totals over the workers.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    repository: Annotated[
        Path,
        Flag(
            "[[NAME=]SOURCE]...",
            "ONNX files, Hugging Face folders, hf://owner/name, and at most one folder of <name>/<version>/model.onnx.",
            "in your data folder",
        ),
    ] = Field(default_factory=lambda: platformdirs.user_data_path("bytemill") / "models")
    default_model: Annotated[
        Names, Flag("NAMES", "The models that answer a request which names none, one of each kind.")
    ] = ()
    sources: dict[types.Name, types.Folder] = {}  # read-only models that are served beside the repository's
    precision: Annotated[
        Precision | None,
        types.ANY_CASE,
        Flag("|".join(PRECISIONS), "For float models and Hugging Face models.", "each model's own"),
    ] = None
    prompt: Annotated[types.Prompts, Flag("NAME=TEXT", "A prefix for an embedder's texts, beside its own.")] = {}
    default_prompt: Annotated[str | None, Flag("NAME", "The prompt that applies where a request names none.")] = None
    examples: Annotated[bool, Flag(None, "Also serve a small built-in model for each layer.")] = False
    model_name: Annotated[
        types.Name | None, Flag("NAME", "The name, where there is one model.", aliases=("--model_name",))
    ] = None

    host: Annotated[types.Host, Flag("ADDRESS", "The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1"
    port: Annotated[types.Port, Flag("PORT", "The port; 0 for any free one.")] = types.DEFAULT_PORT
    grpc_port: Annotated[types.OptionalPort, Flag("PORT", "Also serve gRPC, on this port.")] = None
    threads: Annotated[Count, Flag("N", "Compute threads, over all workers.", "the usable CPUs")] = Field(
        default_factory=lambda: usable_cpus()
    )
    affinity: Annotated[
        Affinity | None, types.ANY_CASE, Flag("numa|l3", "Keep each worker to one NUMA node, or one L3 cache.")
    ] = None
    workers: Annotated[Count, Field(le=256), Flag("N", "Server processes.", "1, or one for each of those")] = Field(
        default_factory=lambda others: (
            min(len(cpu_groups(others["affinity"])), others.get("threads", 1)) if others.get("affinity") else 1
        )
    )

    memory_budget: Annotated[
        Size, Flag("SIZE", "Memory for weights and plans, over all workers.", "half the limit")
    ] = Field(default_factory=lambda: memory_limit() // 2)
    preload: Annotated[Names, Flag("NAMES", "Models to load before reporting ready, or 'all'.")] = ()
    pin: Annotated[Names, Flag("NAMES", "Models to preload and never evict, or 'all'.")] = ()
    cache_dir: Annotated[types.Folder, Flag("DIR", "Where packed weights are kept.", "in your cache folder")] = Field(
        default_factory=lambda: platformdirs.user_cache_path("bytemill")
    )
    cache_size: Annotated[Size, Flag("SIZE", "The most that the cache folder holds.")] = 4 * GIB

    max_request_size: Annotated[Size, Flag("SIZE", "The largest body, inflated.")] = 64 * MIB
    max_model_size: Annotated[Size, Flag("SIZE", "The largest upload.")] = 4 * GIB
    max_request_memory: Annotated[
        Size, Flag("SIZE", "Memory for a worker's running requests.", "1/8 of the limit, up to 1GiB")
    ] = Field(default_factory=lambda others: min(memory_limit() // 8 // others.get("workers", 1), GIB))
    max_request_work: Annotated[
        float, Field(gt=0), Flag("N", "The most operations in one request, or in one slice of its texts.", "1e12")
    ] = 1e12
    max_texts: Annotated[Count, Field(le=MAX_STRINGS), Flag("N", "The most texts in one request.")] = 2048
    truncate: Annotated[
        bool, Flag(None, "Cut a text that is past its model's token limit, instead of refusing it.")
    ] = Field(default_factory=truncates_by_default)
    max_image_pixels: Annotated[Count, Flag("N", "The most pixels in one image file.")] = DEFAULT_MAX_PIXELS
    max_queue: Annotated[Count, Flag("N", "Requests in flight, over all workers.")] = 1024
    max_queue_size: Annotated[
        Size, Flag("SIZE", "The bytes of their bodies and replies.", "1/8 of the limit, up to 512MiB")
    ] = Field(default_factory=lambda: min(memory_limit() // 8, 512 * MIB))

    stall_timeout: Annotated[Timeout, Flag("SECONDS", "Drop a client that stops sending or reading.")] = 30
    keep_alive: Annotated[Timeout, Flag("SECONDS", "Close a connection that is idle for this long.")] = 120
    drain_delay: Annotated[Seconds, Flag("SECONDS", "After SIGTERM, keep taking requests.")] = 0
    drain_timeout: Annotated[Seconds, Flag("SECONDS", "Then wait for those in flight.")] = 25

    admin_token: Annotated[types.Secret | None, Flag("TOKEN", "The token for changing models.")] = Field(
        None, repr=False
    )
    api_key: Annotated[types.Secret | None, Flag("KEY", "The token for everything else, except health.")] = Field(
        None, repr=False
    )
    cors_origin: Annotated[types.Origins, Flag("ORIGIN", "A site whose pages may call inference, or '*'.")] = ()
    access_log: Annotated[bool, Flag(None, "Log every request, not only refusals.")] = False
    log_format: Annotated[
        Literal["text", "json"] | None,
        types.ANY_CASE,
        Flag("text|json", "The form of the log.", "text on a terminal, else json"),
    ] = None

    def __init__(self, **given: Any) -> None:
        """Raises BadSetting for the first wrong one. pydantic's own error would quote a token."""
        try:
            super().__init__(**given)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            unknown = first["type"] == "extra_forbidden"
            raise BadSetting(str(first["loc"][0]), "there is no such setting" if unknown else reason) from None

    def overrides(self, is_one_model: bool) -> Overrides:
        """Among several models, prompts are for the embedders: a reranker would put one before its query."""
        return Overrides(self.precision, self.prompt, self.default_prompt, only_embedders=not is_one_model)

    def per_worker(self, total: int) -> int:
        """One worker's share of a total."""
        return max(1, total // self.workers)

    @property
    def request_limit(self) -> Cost:
        return Cost(self.max_request_memory, int(min(self.max_request_work, 2**63)))

    def check_cost(self, cost: Cost) -> None:
        """Refuse a run that is past the limits on one request."""
        if cost.memory_bytes > self.max_request_memory:
            raise LimitExceeded(
                f"the request would need {format_size(cost.memory_bytes)} of memory, but --max-request-memory is "
                f"{format_size(self.max_request_memory)}; send smaller inputs"
            )
        if cost.work > self.max_request_work:
            raise LimitExceeded(
                f"the request would take {cost.work:.3g} operations, but --max-request-work is "
                f"{self.max_request_work:.3g}; send smaller inputs"
            )


def format_size(size: float) -> str:
    """A byte count for a message, such as `1.5MiB`."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{round(size / scale, 2):g}{unit}"
    return f"{size} bytes"
