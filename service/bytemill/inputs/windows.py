"""A text of any length as overlapping windows, for a model that labels each token and so must see them all."""

from collections.abc import Iterator

import numpy as np

from bytemill.errors import BadField
from bytemill.inputs.options import RunOptions
from bytemill.inputs.text import Item, TextFrontEnd, Tokens, Window, checked_string

# A long text is tokenized a stretch at a time. The margins are tokenized too, so that no word at an edge is split.
STRETCH_CHARACTERS, _MARGIN = 2**15, 2**10


def windows(front_end: TextFrontEnd, item: Item, index: int, options: RunOptions) -> Iterator[Tokens | None]:
    """The windows that transformers' tokenizers give, with None after each stretch, where a caller may pause.

    With `options.truncate` there is only the first. `index` is the text's position, for errors.
    """
    if front_end.prompt(options.prompt_name) or options.truncation_side == "left":
        raise BadField("parameters", "a tagger takes no prompt, and cuts a text only on the right")
    room, lead = front_end.single_room, len(front_end.tokenizer.single.specials[0])
    shared = room // 4 if options.stride is None else options.stride
    if shared >= room:
        raise BadField("stride", f"stride is {shared}; it must be less than the {room} tokens that a window holds")
    text, waiting, skipped = checked_string(item, index), np.empty((0, 3), np.int32), 0

    def window(is_last: bool) -> Tokens:
        tokens = front_end.framed(waiting[:room, 0].tolist(), was_cut=is_last and len(waiting) > room)
        # Two windows part the tokens that they share in the middle, so each token is read where it has more context.
        own = slice(lead + shared // 2 if skipped else 0, tokens.length if is_last else lead + room - (shared + 1) // 2)
        return tokens._replace(window=Window(skipped, waiting[:room], lead, own, is_last))

    for start in range(0, len(text), STRETCH_CHARACTERS):
        if start:
            yield None
        left, stop = max(start - _MARGIN, 0), start + STRETCH_CHARACTERS
        found = front_end.tokenizer.spans(text[left : stop + _MARGIN], left)
        is_inside = (found[:, 1] >= start) & ((found[:, 1] < stop) | (stop >= len(text)))
        waiting = np.concatenate([waiting, found[is_inside]])
        if options.truncate and len(waiting) > room:
            break
        while len(waiting) > room:
            yield window(is_last=False)
            waiting, skipped = waiting[room - shared :], skipped + room - shared
    yield window(is_last=True)
