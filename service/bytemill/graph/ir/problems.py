"""Gathers what is wrong with a model into one refusal that a person can read."""

from collections import defaultdict

from bytemill.errors import UnsupportedModel

MAX_LISTED = 10
SUPPORTED_LIST = "docs/onnx-models.md#operators"


class Problems:
    """A large model repeats its nodes, so each problem is named once, with a count and the first node that has it."""

    def __init__(self) -> None:
        self._missing: dict[str, list[str]] = defaultdict(list)
        self._others: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add_missing(self, op_type: str, node_name: str) -> None:
        self._missing[op_type].append(node_name)

    def add(self, title: str, reason: str) -> None:
        """`title` is a kind and a name, such as `Conv 'stem'` or `input 'x'`."""
        self._others[title.partition(" ")[0], reason].append(title)

    def sentences(self) -> list[str]:
        others = [
            f"{titles[0]}{f' and {len(titles) - 1:,} more like it' if titles[1:] else ''}: {reason}"
            for (_, reason), titles in self._others.items()
        ]
        sentences = _first(others, MAX_LISTED)
        if self._missing:
            listed = [f"{op_type} ({_nodes(names)})" for op_type, names in self._missing.items()]
            subject = "this operator is" if len(listed) == 1 else "these operators are"
            sentences.append(
                f"{subject} not supported: {', '.join(_first(listed, 4 * MAX_LISTED))}. "
                f"Bytemill's {SUPPORTED_LIST} lists those that are"
            )
        return sentences

    def raise_any(self) -> None:
        if sentences := self.sentences():
            raise UnsupportedModel(f"the model cannot run: {'; '.join(sentences)}")


def _nodes(names: list[str]) -> str:
    return f"1 node, {names[0]!r}" if len(names) == 1 else f"{len(names):,} nodes, such as {names[0]!r}"


def _first(entries: list[str], most: int) -> list[str]:
    return entries if len(entries) <= most else [*entries[:most], f"and {len(entries) - most:,} more"]
