"""Bounds on the requests that a worker holds, by count and by bytes, applied before a body is read."""

from dataclasses import dataclass

from bytemill.serving.errors import Overloaded, Unavailable
from bytemill.serving.settings import format_size
from bytemill.serving.telemetry.ledger import Gauge, Ledger

# The rest is kept for other models, so that a backlog on one does not shut them out.
_ONE_MODEL_SHARE = 0.75
_REQUESTS, _BYTES = Gauge.REQUESTS_IN_FLIGHT.value, Gauge.BYTES_IN_FLIGHT.value
_NONE = 0, 0


class Admission:
    """Hands out a ticket for each request that there is room for."""

    def __init__(self, max_requests: int, max_bytes: int, ledger: Ledger) -> None:
        self.closed = False
        self.in_flight = self.held_bytes = 0  # of the requests that are admitted and not yet answered
        self.max_bytes, self._share_of_bytes = max_bytes, max_bytes * _ONE_MODEL_SHARE
        self._max_requests, self._share_of_requests = max_requests, max_requests * _ONE_MODEL_SHARE
        self._gauges = ledger.gauges
        self._by_model: dict[str, tuple[int, int]] = {}  # the same two counts

    def admit(self, model: str, size: int) -> "Ticket":
        """Admit a request whose body declares `size` bytes. The ticket must be released."""
        if self.closed:
            raise Unavailable("the server is shutting down; try another replica")
        if self.in_flight >= self._max_requests or self._by_model.get(model, _NONE)[0] >= self._share_of_requests:
            raise Overloaded(f"the server is overloaded: {self.in_flight} requests are waiting; retry shortly")
        self._check_bytes(model, 0, size)
        self._add(model, 1, size)
        return Ticket(self, model, size)

    def _check_bytes(self, model: str, held: int, more: int) -> None:
        if self.held_bytes + more <= self._share_of_bytes:  # nearly always
            return
        bounds = (self.held_bytes, self.max_bytes), (self._by_model.get(model, _NONE)[1], self._share_of_bytes)
        # A request that is alone is bounded by --max-request-size instead, or it could never succeed.
        if any(used > held and used + more > most for used, most in bounds):
            waiting = format_size(self.held_bytes)
            raise Overloaded(f"the server is overloaded: it holds {waiting} of requests and replies; retry shortly")

    def _add(self, model: str, requests: int, size: int) -> None:
        own_requests, own_bytes = self._by_model.pop(model, _NONE)
        if own_requests + requests:
            self._by_model[model] = own_requests + requests, own_bytes + size
        self._gauges[_REQUESTS] = self.in_flight = self.in_flight + requests
        self._gauges[_BYTES] = self.held_bytes = self.held_bytes + size


@dataclass(slots=True)
class Ticket:
    """One request's place, held until its reply has been sent."""

    _admission: Admission
    _model: str
    _size: int

    def grow(self, size: int) -> None:
        """Hold `size` bytes in all, as for a body that turns out larger than declared, if there is room."""
        if (more := size - self._size) > 0:
            self._admission._check_bytes(self._model, self._size, more)
            self._admission._add(self._model, 0, more)
            self._size = size

    def move_to(self, model: str) -> None:
        """Count against this model's share from now on, as for a request that names its model in its body."""
        if model != self._model:
            admission = self._admission
            requests, held = admission._by_model.get(model, _NONE)
            if requests >= admission._share_of_requests or (held and held + self._size > admission._share_of_bytes):
                raise Overloaded(f"model {model!r} is overloaded: {requests} requests are waiting; retry shortly")
            self.release()
            admission._add(model, 1, self._size)
            self._model = model

    def release(self) -> None:
        """Give the place up."""
        self._admission._add(self._model, -1, -self._size)
