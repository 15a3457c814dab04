"""What a converted model says about itself. It is stored data: see docs/stored-format.md before changing it."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bytemill.errors import UnsupportedModel
from bytemill.inputs.options import Side

# The keys of an ONNX file's metadata_props.
DESCRIPTION_KEY = "bytemill.description"
TOKENIZER_KEY = "bytemill.tokenizer"

MAX_TOKEN_LIMIT = 2**17
MAX_STATIC_CHARACTERS = 2**18

TextKind = Literal["embedder", "reranker", "classifier", "tagger", "sparse embedder"]
ImageKind = Literal["image classifier", "image embedder", "detector", "image model"]
TwoTowerKind = Literal["multimodal embedder"]
MULTIMODAL: TwoTowerKind = "multimodal embedder"
ZeroShotKind = Literal["zero-shot classifier"]  # what a classifier with an entailment label is as well
ZERO_SHOT: ZeroShotKind = "zero-shot classifier"
Kind = TextKind | ImageKind | TwoTowerKind | ZeroShotKind
Kinds = tuple[Kind, ...]
Activation = Literal["none", "sigmoid", "softmax", "tanh"]


class Record(BaseModel):
    """A JSON object in a file's metadata, under `key`, or a part of one."""

    key: ClassVar[str]
    # A field that a later release adds could change the answers, so it is refused rather than ignored.
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @classmethod
    def parse(cls, document: bytes) -> Self:
        try:
            return cls.model_validate_json(document)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))[:200]
            raise UnsupportedModel(
                f"the model's {cls.key} is damaged, or from a later release: {field}: {first['msg']}"
            ) from None

    def serialize(self) -> str:
        return self.model_dump_json(exclude_none=True)


class Slot(Record):
    """A place in a frame, and the words that come `before` it. If it `trims`, the spaces around its content go."""

    before: str
    name: Literal["prompt", "query", "text"]
    trims: bool = False


class Frame(Record):
    """What a chat template writes around a prompt, a query and a text."""

    slots: Annotated[tuple[Slot, ...], Field(max_length=8)]
    end: str

    @model_validator(mode="after")
    def _check_one_text(self) -> Self:
        if [slot.name for slot in self.slots].count("text") != 1:
            raise ValueError("a frame must have one slot for the text")
        return self

    def filled(self, **contents: str) -> tuple[str, str, str]:
        """What comes before the text, the text, and what comes after it."""
        pieces = []
        for slot in self.slots:
            pieces += [slot.before, contents[slot.name].strip() if slot.trims else contents[slot.name]]
        at = 2 * [slot.name for slot in self.slots].index("text") + 1
        return "".join(pieces[:at]), pieces[at], "".join(pieces[at + 1 :]) + self.end


class Static(Record):
    """How texts are read for static embeddings."""

    max_characters: Annotated[int, Field(ge=1, le=MAX_STATIC_CHARACTERS)]
    drops_unknown: bool


class TextSettings(Record):
    """How texts become tokens. `max_tokens` counts the special tokens, and both texts of a pair."""

    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKEN_LIMIT)]
    truncation_side: Side = "right"
    # RoBERTa and its relatives count positions from after this id, and give the padding token the id itself.
    padding_position: Annotated[int, Field(ge=0, lt=2**30)] | None = None
    prompts: dict[str, str] = {}
    default_prompt: str | None = None
    # The model was trained to pool without its prompt's tokens. Either its graph `skips_prompt`, or it can take none.
    skips_prompt: Literal[True] | None = None
    include_prompt: Literal[False] | None = None
    static: Static | None = None
    # These take the place of the tokenizer's special tokens: the second where there is a prompt.
    frame: Frame | None = None
    prompted_frame: Frame | None = None
    # A decoder's classifier reads the last token that is not this one, its padding, so the model need not see those.
    dropped_end: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # CLIP reads the first token with its `end_id`. SigLIP's texts are filled up to `max_tokens` with its `padding_id`.
    end_id: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    padding_id: Annotated[int, Field(ge=0, lt=2**31)] | None = None

    @model_validator(mode="after")
    def _check_default_prompt(self) -> Self:
        if self.default_prompt is not None and self.default_prompt not in self.prompts:
            raise ValueError("default_prompt must name one of the prompts")
        return self

    def with_prompts(self, prompts: Mapping[str, str], default: str | None) -> Self:
        """These are added to the model's own, and replace any of the same name."""
        prompts = self.prompts | dict(prompts)
        if self.include_prompt is False and any(prompts.values()):
            raise UnsupportedModel(
                "the model's pooling sets include_prompt to false, which is not supported with prompts in an ONNX "
                "export, a chat template, or a file that an earlier release converted"
            )
        if self.frame and not self.prompted_frame and any(prompts.values()):
            raise UnsupportedModel("the model's chat template has no place for a prompt")
        if default is not None and default not in prompts:
            raise UnsupportedModel(
                f"the default prompt {default!r:.100} is not among the model's, {list(prompts)!r:.200}; "
                "add it with --prompt NAME=TEXT"
            )
        return self.model_copy(update={"prompts": prompts, "default_prompt": default or self.default_prompt})


class Scoring(Record):
    """How logits become scores: by `activation`, or else by a softmax unless several classes can hold at once."""

    multi_label: bool = False
    activation: Activation | None = None


class Description(Scoring):
    """`source` is the `owner/name` on the hub, at `commit`. `pooling` and `normalize` describe an embedder."""

    key = DESCRIPTION_KEY

    format: Literal[1, 2] = 2
    kind: TextKind
    source: str | None = None
    commit: str | None = None
    precision: str | None = None
    labels: tuple[str, ...] = ()
    pooling: str | None = None
    normalize: bool = False
    one_text_a_run: Literal[True] | None = None
    text: TextSettings | None = None
