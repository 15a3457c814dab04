"""What a size comes to for one text, whatever its length."""

from functools import cached_property

from bytemill.errors import UnsupportedModel
from bytemill.graph.sizes.dims import Dim, Size, Substitution, Term, in_order

_MOST_TRIALS = 2**20  # parts of formulas, times lengths. It bounds the time and memory of a load


class OneText:
    """Tries a formula at every length that a text may have. Exporters write the length itself in many ways."""

    def __init__(self, tokens: Dim, offsets: Dim, most_tokens: int) -> None:
        self._tokens, self._offsets, self._lengths = tokens, offsets, range(1, most_tokens + 1)
        self._sizes: dict[Size, Size] = {tokens: tokens, offsets: 2, offsets - 1: 1}
        self._terms: set[Term] = set()

    @cached_property
    def _at_each_length(self) -> list[Substitution]:
        return [Substitution({self._tokens.names[0]: n, self._offsets.names[0]: 2}) for n in self._lengths]

    def __call__(self, size: Size) -> Size:
        """The axis of the tokens itself, or a plain number."""
        if isinstance(size, Dim) and size not in self._sizes:
            for term in in_order([size], self._terms):
                self._terms.add(term)
            if (len(self._terms) + len(self._sizes)) * len(self._lengths) > _MOST_TRIALS:
                raise UnsupportedModel("its shape arithmetic is too long to try at every length")
            values = [put_in(size) for put_in in self._at_each_length]
            if values == list(self._lengths):
                self._sizes[size] = self._tokens
            elif len(set(values)) == 1 and not isinstance(values[0], Dim):
                self._sizes[size] = values[0]
            else:
                raise UnsupportedModel("a size or a branch varies with the text, and is not just its length")
        return self._sizes[size] if isinstance(size, Dim) else size
