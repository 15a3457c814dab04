"""Proves that a size which depends on the request is never negative."""

from weakref import WeakKeyDictionary

from bytemill.graph.sizes.dims import Dim, Size, Term, in_order

# Functions whose result is not negative if no argument is. "" is a conversion between float types.
_KEEP_SIGN = {"", "sum", "product", "ratio", "quotient", "floor_quotient", "min", "floor", "ceil", "truncate", "sqrt"}
_MOST_CONVERSIONS = 6

_proofs: WeakKeyDictionary[Term, bool] = WeakKeyDictionary()


def never_negative(size: Size) -> bool:
    """False if it may be, and also where the proof would be hard."""
    if not isinstance(size, Dim):
        return size >= 0
    for term in in_order([size], _proofs):
        _proofs[term] = _term_never_negative(term)
    return size.factor >= 0 and size.offset >= 0 and all(map(_proof, size.terms))


def _proof(term: Term) -> bool:
    """A proof is kept only while the first of all equal terms lives, so it may have just gone."""
    proof = _proofs.get(term)
    return _term_never_negative(term) if proof is None else proof


def _function(term: Term) -> str:
    """Its name without the float type: rounding keeps a sign."""
    return term.name[len("float32_") :] if term.name.startswith("float") else term.name


def _term_never_negative(term: Term) -> bool:
    match _function(term), term.arguments:
        case (_, ()) | ("slice_length" | "broadcast" | "magnitude" | "equal" | "less" | "less_equal", _):
            return True
        case "max", arguments:
            return any(map(never_negative, arguments))
        case "remainder", (_, divisor):
            return never_negative(divisor)
        case "where", (_, *choices):
            return all(map(never_negative, choices))
        # Exporters split "same" padding into `total // 2` and `total - total // 2`.
        case "difference", (total, part):
            return _is_share(part, total) and never_negative(total)
        case "sum", (total, Dim(terms, -1, 0)):
            return _is_share(Dim(terms), total) and never_negative(total)
    return _function(term) in _KEEP_SIGN and all(map(never_negative, term.arguments))


def _is_share(part: Size, total: Size) -> bool:
    """Whether `part` is `total` divided by a constant of at least 2, and perhaps rounded down."""
    match _without(part, "floor", "truncate", ""):
        case Dim((term,), 1, 0) if _function(term) in ("ratio", "quotient", "floor_quotient"):
            dividend, divisor = term.arguments
            return _without(dividend, "") == _without(total, "") and not isinstance(divisor, Dim) and divisor >= 2
    return False


def _without(size: Size, *functions: str) -> Size:
    """The size before these functions of one argument were applied to it."""
    for _ in range(_MOST_CONVERSIONS):
        match size:
            case Dim((term,), 1, 0) if _function(term) in functions:
                size = term.arguments[0]
    return size
