"""Bounds on the requests that a worker holds, by count and by bytes, applied before a body is read."""

from dataclasses import dataclass

from bytemill.serving.errors import Overloaded, Unavailable
from bytemill.serving.settings import format_size
from bytemill.serving.telemetry.ledger import Gauge, Ledger

# The rest is kept for other models, so that a backlog on one does not shut them out.
_ONE_MODEL_SHARE = 0.75
_REQUESTS, _BYTES = Gauge.REQUESTS_IN_FLIGHT.value, Gauge.BYTES_IN_FLIGHT.value


@dataclass(slots=True)
class _Load:
    requests: int = 0
    bytes: int = 0


class Admission:
    """Hands out a ticket for each request that there is room for."""

    def __init__(self, max_requests: int, max_bytes: int, ledger: Ledger) -> None:
        self.closed = False
        self._max_requests, self._share_of_requests = max_requests, max_requests * _ONE_MODEL_SHARE
        self._max_bytes, self._share_of_bytes = max_bytes, max_bytes * _ONE_MODEL_SHARE
        self._gauges = ledger.gauges
        self._total = _Load()
        self._by_model: dict[str, _Load] = {}

    @property
    def in_flight(self) -> int:
        """The requests admitted and not yet answered."""
        return self._total.requests

    @property
    def free_bytes(self) -> int:
        """How many more bytes may be held."""
        return self._max_bytes - self._total.bytes

    @property
    def holds_no_bytes(self) -> bool:
        return not self._total.bytes

    def admit(self, model: str, size: int) -> "Ticket":
        """Admit a request whose body declares `size` bytes. The ticket must be released."""
        if self.closed:
            raise Unavailable("the server is shutting down; try another replica")
        own = self._by_model.get(model) or _Load()
        if self._total.requests >= self._max_requests or own.requests >= self._share_of_requests:
            raise Overloaded(f"the server is overloaded: {self._total.requests} requests are waiting; retry shortly")
        self._check_bytes(own, held=0, more=size)
        self._by_model[model] = own
        self._add(model, 1, size)
        return Ticket(self, model, size)

    def _move(self, source: str, target: str, size: int) -> None:
        own = self._by_model.get(target) or _Load()
        past_bytes = own.bytes and own.bytes + size > self._share_of_bytes
        if past_bytes or own.requests >= self._share_of_requests:
            raise Overloaded(f"model {target!r} is overloaded: {own.requests} requests are waiting; retry shortly")
        former, self._by_model[target] = self._by_model[source], own
        former.requests, former.bytes = former.requests - 1, former.bytes - size
        own.requests, own.bytes = own.requests + 1, own.bytes + size
        if not former.requests:
            del self._by_model[source]

    def _check_bytes(self, own: _Load, held: int, more: int) -> None:
        if self._total.bytes + more <= self._share_of_bytes:  # nearly always
            return
        # A request that is alone is bounded by --max-request-size instead, or it could never succeed.
        past_total = self._total.bytes > held and self._total.bytes + more > self._max_bytes
        past_share = own.bytes > held and own.bytes + more > self._share_of_bytes
        if past_total or past_share:
            waiting = format_size(self._total.bytes)
            raise Overloaded(f"the server is overloaded: it holds {waiting} of requests and replies; retry shortly")

    def _add(self, model: str, requests: int, size: int) -> None:
        own, total = self._by_model[model], self._total
        own.requests += requests
        own.bytes += size
        total.requests += requests
        total.bytes += size
        self._gauges[_REQUESTS] = total.requests
        self._gauges[_BYTES] = total.bytes
        if not own.requests:
            del self._by_model[model]


@dataclass(slots=True)
class Ticket:
    """One request's place, held until its reply has been sent."""

    _admission: Admission
    _model: str
    _size: int

    def grow(self, size: int) -> None:
        """Hold `size` bytes in all, as for a body that turns out larger than declared, if there is room."""
        if (more := size - self._size) > 0:
            self._admission._check_bytes(self._admission._by_model[self._model], self._size, more)
            self._admission._add(self._model, 0, more)
            self._size = size

    def move_to(self, model: str) -> None:
        """Count against this model's share from now on, as for a request that names its model in its body."""
        if model != self._model:
            self._admission._move(self._model, model, self._size)
            self._model = model

    def release(self) -> None:
        """Give the place up."""
        self._admission._add(self._model, -1, -self._size)
