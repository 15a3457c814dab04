"""What the text APIs share: reading a JSON body whatever its Content-Type, the common fields, and writing a reply."""

import reprlib
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, Field, SkipValidation, ValidationError

from bytemill.errors import InvalidArgument
from bytemill.http.exchange import Exchange, Reply
from bytemill.inputs.text import Text
from bytemill.serving.call import Call
from bytemill.serving.engine import Engine
from bytemill.serving.errors import BadField, EmptyInput
from bytemill.serving.texts import TextOptions
from bytemill.wire.json_objects import parse_texts

# The event loop reads or writes this much JSON in about a third of a millisecond.
_INLINE_BYTES = 128 * 1024
FLOAT_BYTES = 16  # the longest float32 in JSON, with its comma

# Routes check these themselves: pydantic's errors for a union list every way in which it failed.
OneText = Annotated[str, SkipValidation]
Texts = Annotated[str | list[str], SkipValidation]
Positive = Annotated[int, Field(ge=1)]


class Parameters(BaseModel):
    timeout: int = Field(0, ge=0, lt=2**64, description="Microseconds after which the request is dropped.")


class TextRequest(BaseModel):
    """The fields that every text route takes. A null counts as left out, and unknown fields are ignored."""

    truncate: bool | None = Field(None, description="Whether a text past the model's token limit is cut, or refused.")
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = Field(
        None, description="The end that is cut off."
    )
    prompt_name: str | None = Field(None, description="One of the model's prompts, to put before each text.")
    parameters: Parameters | None = None

    def options(
        self,
        *,
        cuts: bool = False,
        normalize: bool | None = None,
        dimensions: int | None = None,
        max_second_tokens: int | None = None,
    ) -> TextOptions:
        """`cuts` is for an API whose own default is to cut long texts."""
        truncate = (cuts or None) if self.truncate is None else self.truncate
        side = self.truncation_direction and ("left" if self.truncation_direction.lower() == "left" else "right")
        return TextOptions(truncate, side, self.prompt_name, max_second_tokens, normalize, dimensions)


class NamingRequest(TextRequest):
    model: str | None = Field(
        None, description="A served name, or the `owner/name` that it came from. By default, the only one of its kind."
    )


Request = TypeVar("Request", bound=TextRequest)


async def read_request(engine: Engine, exchange: Exchange, kind: type[Request]) -> Request:
    """Admit the request, and read its body and its deadline."""
    return await parse_request(engine, exchange.call, kind, await exchange.read())


async def parse_request(engine: Engine, call: Call, kind: type[Request], body: bytes) -> Request:
    """As `read_request`, for a route that has read the body itself."""
    began = call.clock.now()
    if len(body) <= _INLINE_BYTES:
        request = _parse(kind, body)
    else:
        call.hold(2 * len(body))  # its texts are copied out of it
        request = await call.run_in(engine.codec, _parse, kind, body)
    call.decoded(began)
    if request.parameters:
        call.allow(request.parameters.timeout)
    return request


def text_in(field: str, value: object) -> Text:
    """A field that holds one string."""
    if not isinstance(value, Text):
        raise BadField(field, f"{field} is {shown(value)}; it must be a string")
    return texts_in(field, value)[0]


def texts_in(field: str, value: object, *, allow_blank: bool = False) -> list[Text]:
    """A field that holds a string or a list of them, as a list."""
    texts = [value] if isinstance(value, Text) else value
    if not isinstance(texts, list):
        raise BadField(field, f"{field} is {shown(value)}; it must be a string or a list of strings")
    if not texts:
        raise EmptyInput(field, f"{field} is an empty list; it must hold at least one text")
    for index, text in enumerate(texts):
        if not isinstance(text, Text) or not (text or allow_blank):
            place = f"{field}[{index}]" if texts is value else field
            if text == "":
                raise EmptyInput(field, f"{place} is an empty string; it must hold some text")
            if type(text) is int or (isinstance(text, list) and text and type(text[0]) is int):
                raise token_ids_refused(field)
            raise BadField(field, f"{place} is {shown(text)}; it must be a string")
    return texts


def token_ids_refused(field: str) -> BadField:
    """Ids from another vocabulary would give meaningless vectors, with nothing to show that they were."""
    return BadField(
        field,
        f"{field} holds token ids, and must hold text, because ids from another tokenizer mean nothing to this model. "
        "With LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False",
    )


def shown(value: object) -> str:
    return (
        "null"
        if value is None
        else reprlib.repr(value[:60].decode(errors="ignore") if isinstance(value, bytes) else value)
    )


async def json_reply(engine: Engine, call: Call, size: int, build: Callable[[], object]) -> Reply:
    """The document that `build` gives, which may hold arrays. A large one is built and written on a thread."""
    began = call.clock.now()
    body = _write(build) if size <= _INLINE_BYTES else await call.run_in(engine.codec, _write, build)
    call.encoded(began)
    return Reply(body)


def json_rows(rows: Iterable[Any]) -> list[orjson.Fragment]:
    """Each row is written by a call of its own, so that other threads get the interpreter in between."""
    return [orjson.Fragment(orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)) for row in rows]


def _write(build: Callable[[], object]) -> bytes:
    return orjson.dumps(build(), default=bytes.decode, option=orjson.OPT_SERIALIZE_NUMPY)


def _parse(kind: type[Request], body: bytes) -> Request:
    if not body:
        raise InvalidArgument("the body is empty; it must be a JSON object")
    try:
        return kind.model_validate(parse_texts(body), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(str(part)[:100] for part in first["loc"][:2])
        if first["type"] == "missing":
            raise BadField(field, f"the body has no {field}, which this route needs") from None
        wanted = first["msg"].replace("Input should", "it must")
        raise BadField(field, f"{field} is {shown(first['input'])}; {wanted}") from None
