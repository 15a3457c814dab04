"""What sentence-transformers adds to a folder: pooling, Dense and Normalize modules, prompts and a token limit."""

from dataclasses import dataclass, field

from bytemill.conversion.sources.chat_templates import Chat, chat_files, saved_chat
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder, within
from bytemill.errors import UnsupportedModel

# Pooling modes in the order in which sentence-transformers joins them: each one's name, its older flag, and our name.
_POOLINGS = (
    ("cls", "pooling_mode_cls_token", "cls"),
    ("max", "pooling_mode_max_tokens", "max"),
    ("mean", "pooling_mode_mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len"),
    ("lasttoken", "pooling_mode_lasttoken", "last"),
)
_POOLING_KEYS = ("word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt")
_LIMIT_FILES = [
    f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")
]
_TRANSFORMER_KEYS = ("max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name")
_TRANSFORMER_HINTS = ("unpad_inputs", "backend", "cache_dir")  # these change how it runs, not what it gives
_MODULE_KEYS = {
    "Dense": ("in_features", "out_features", "bias", "activation_function", "use_residual"),
    "LayerNorm": ("dimension",),
    "Normalize": (),
}
_VECTOR = "sentence_embedding"
_MODEL_TYPES = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")


@dataclass(frozen=True)
class Module:
    """A step after the pooling: Dense, LayerNorm or Normalize."""

    kind: str
    path: str
    config: Config


@dataclass(frozen=True)
class Splade:
    """Each logit goes through ReLU, and `logarithms` times through ln(1 + x). Then they are pooled, by max or sum."""

    pooling: str = "max"
    logarithms: int = 1


@dataclass
class Modules:
    """`path` is the subfolder of the transformer, and `files` lists the settings files that were read."""

    path: str = ""
    files: list[str] = field(default_factory=list)
    pooling: list[str] = field(default_factory=list)
    after_pooling: list[Module] = field(default_factory=list)
    usual_pooling: str = "mean"  # where the folder names none
    splade: Splade | None = None
    chat: Chat | None = None
    # Tokens, each an id or a word. A language model's score is the logit of the first, less that of any second.
    answers: tuple[int | str, ...] = ()
    settings: Config | None = None  # config_sentence_transformers.json
    is_cross_encoder: bool = False
    static: str | None = None  # for static embeddings, the library whose answers they give
    dimensions: int = 0  # if set, only this many are kept of each embedding
    max_tokens: int | None = None
    lowercase: bool = False
    include_prompt: bool = True
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None

    @property
    def weight_folders(self) -> list[str]:
        return [module.path for module in self.after_pooling if module.kind != "Normalize"]


def read_modules(folder: Folder) -> Modules:
    """A folder that sentence-transformers did not write has none of these files, and gives the defaults."""
    modules = Modules()

    def config(name: str, optional: bool = True) -> Config:
        if folder.has(name):
            modules.files.append(name)
        return folder.config(name, optional=optional)

    _read_model_settings(modules, settings_of_model := config("config_sentence_transformers.json"))
    for index, (kind, path) in enumerate(_listed(folder, modules)):
        if kind in ("Transformer", "MLMTransformer") and index == 0:
            modules.path = path
        elif kind == "StaticEmbedding" and index == 0:
            modules.path, modules.pooling, modules.static = path, ["mean"], "sentence-transformers"
        elif kind in ("Pooling", "SpladePooling", "LogitScore") and modules.static:
            raise UnsupportedModel(f"module {index} of modules.json is {kind}, which cannot follow a StaticEmbedding")
        elif kind == "Pooling" and index == 1:
            modules.pooling = _pooling(config(within(path, "config.json"), False), modules)
        elif kind == "SpladePooling" and index == 1:
            modules.splade = _splade(config(within(path, "config.json")))
        elif kind == "LogitScore" and index == 1:
            modules.answers = _answers(config(within(path, "config.json"), False))
        elif kind in _MODULE_KEYS and modules.pooling:
            # Normalize is often listed with a folder that does not exist.
            settings = config(within(path, "config.json"), kind == "Normalize") if path else Config(kind, {})
            settings.refuse_others([*_MODULE_KEYS[kind], "module_input_name", "module_output_name"])
            settings.require({"module_input_name": _VECTOR})
            settings.choice("module_output_name", [_VECTOR, "scores"][: 1 + modules.is_cross_encoder], _VECTOR)
            modules.after_pooling.append(Module(kind, path, settings))
        elif kind != "Dropout":
            raise UnsupportedModel(
                f"module {index} of modules.json is {kind!r:.100}, which is not supported there; "
                "a model must be a Transformer, and then a SpladePooling, a LogitScore, or a Pooling and any of "
                "Dense, LayerNorm and Normalize"
            )
    if not modules.splade:
        settings_of_model.choice("model_type", _MODEL_TYPES[:-1], _MODEL_TYPES[0])
    names = [within(modules.path, name) for name in _LIMIT_FILES]
    _read_transformer_settings(modules, settings := config(next(filter(folder.has, names), names[0])))
    modules.chat = saved_chat(folder, modules.path, settings)
    modules.files += chat_files(folder, modules.path) if modules.chat else []
    return modules


def first_module_path(folder: Folder) -> str:
    return next((path for _, path in _listed(folder, Modules())), "")


def read_tower_modules(folder: Folder) -> Modules:
    """For a model with two towers, which pool and normalize by themselves."""
    normalize = Module("Normalize", "", Config("Normalize", {}))
    modules = Modules(first_module_path(folder), pooling=["last"], after_pooling=[normalize])
    for index, (kind, _) in enumerate(_listed(folder, modules)):
        if kind not in (("Normalize",) if index else ("Transformer", "CLIPModel")):
            raise UnsupportedModel(f"module {index} of modules.json is {kind!r:.100}, which two towers cannot have")
    settings = folder.config("config_sentence_transformers.json", optional=True)
    settings.require({"truncate_dim": None, "default_prompt_name": None})
    modules.files += filter(folder.has, [settings.file])
    return modules


def as_model2vec(modules: Modules, config: Config) -> Modules:
    """That library goes by its config.json, though it also lists modules for sentence-transformers."""
    normalize = [Module("Normalize", "", Config("Normalize", {}))] * config.get("normalize", False)
    limit = None if config.with_nulls.get("max_length", 1) is None else config.count("max_length", 512)
    return Modules(
        files=[config.file, *modules.files],
        pooling=["mean"],
        after_pooling=normalize,
        static="model2vec",
        max_tokens=limit,
    )


def _listed(folder: Folder, modules: Modules) -> list[tuple[str, str]]:
    """Each module's class and subfolder. A class from another package keeps its whole name, and so is refused."""
    if not folder.has("modules.json"):
        return []
    modules.files.append("modules.json")
    entries = folder.json("modules.json")
    if not isinstance(entries, list):
        raise UnsupportedModel("modules.json must hold a list")
    listed = []
    for entry in (Config("an entry of modules.json", entry) for entry in entries):
        kind = entry.get("type", "")
        short = kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind
        listed.append((short, entry.get("path", "")))
    return listed


def _read_model_settings(modules: Modules, config: Config) -> None:
    kind = config.choice("model_type", _MODEL_TYPES, _MODEL_TYPES[0])
    modules.dimensions = config.count("truncate_dim", 0, least=0)
    modules.settings, modules.is_cross_encoder = config, kind == "CrossEncoder"
    prompts = config.section("prompts")
    modules.prompts = {name: prompts.get(name, "") for name in prompts.values}
    if "default_prompt_name" in config:
        modules.default_prompt = config.choice("default_prompt_name", modules.prompts, "")


def _read_transformer_settings(modules: Modules, config: Config) -> None:
    config.refuse_others([*_TRANSFORMER_KEYS, *_TRANSFORMER_HINTS, "processing_kwargs"])
    tasks = ("fill-mask",) if modules.splade else ("feature-extraction", "sequence-classification")
    tasks = ("text-generation",) if modules.answers else tasks
    config.choice("transformer_task", tasks, tasks[0])
    config.choice("module_output_name", ("token_embeddings", "scores", "causal_logits"), "token_embeddings")
    config.section("modality_config").refuse_others(["text", "message"])
    for modality in map(config.section("modality_config").section, ("text", "message")):
        modality.require({"method": "forward"})
        modality.choice("method_output_name", ("last_hidden_state", "logits"), "last_hidden_state")
    modules.max_tokens = config.count("max_seq_length") if "max_seq_length" in config else None
    modules.lowercase = config.get("do_lower_case", False)


def _answers(config: Config) -> tuple[int, ...]:
    config.refuse_others(["true_token_id", "false_token_id", "module_input_name"])
    config.require({"module_input_name": "causal_logits"})
    keys = ["true_token_id", "false_token_id"][: 1 + ("false_token_id" in config)]
    return tuple(config.count(key, least=0) for key in keys)


def _splade(config: Config) -> Splade:
    config.refuse_others(["pooling_strategy", "activation_function", "chunk_size", *_POOLING_KEYS[:2]])
    twice = config.choice("activation_function", ("relu", "log1p_relu"), "relu") == "log1p_relu"
    return Splade(config.choice("pooling_strategy", ("max", "sum"), "max"), 1 + twice)


def _pooling(config: Config, modules: Modules) -> list[str]:
    config.refuse_others([*_POOLING_KEYS, *(flag for _, flag, _ in _POOLINGS)])
    modules.include_prompt = config.get("include_prompt", True)
    if "pooling_mode" not in config:
        return [mode for _, flag, mode in _POOLINGS if config.get(flag, False)] or ["mean"]
    given, modes = config.values["pooling_mode"], {name: mode for name, _, mode in _POOLINGS}
    names = given if isinstance(given, list) and given else [given]
    if not all(isinstance(name, str) and name in modes for name in names):
        raise config.unsupported("pooling_mode", f"it must be among {', '.join(modes)}")
    return [modes[name] for name in names]
