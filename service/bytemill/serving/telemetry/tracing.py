"""OpenTelemetry traces. This module and its libraries are imported only if the `OTEL_` variables ask for traces.

A request's spans are made after its reply, from the times that its `Call` has noted. So tracing adds nothing between a
request and its answer, and a batch that serves many traces needs no context of its own.
"""

import os
import threading
import time

from opentelemetry import propagate
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, format_trace_id, set_span_in_context

from bytemill.serving.call import Call
from bytemill.serving.descriptions import VERSION
from bytemill.serving.failures import Failure
from bytemill.serving.telemetry.trace_settings import SpanFacts

# A request of thousands of texts runs in hundreds of slices. Its own span has the totals over all of them.
_MOST_STEPS = 64
_FLUSH_SECONDS = 3
_SERVERS_FAULT = {"internal", "storage", "unavailable", "overloaded", "timeout"}


class Tracer:
    """One worker's traces. `exporters` are as `trace_settings.wanted_exporters` names them."""

    def __init__(self, exporters: list[str]) -> None:
        ours = Resource.create({SERVICE_NAME: "bytemill", SERVICE_VERSION: VERSION, "process.pid": os.getpid()})
        # Not the global provider, which belongs to whichever program Bytemill may be mounted in.
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        for name in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = self._provider.get_tracer("bytemill", VERSION)

    def record(self, call: Call, facts: SpanFacts, request_id: str, failure: Failure | None) -> str | None:
        """Make the spans of a request that has ended. Returns the trace's id, unless the trace is not sampled."""
        ended = time.time_ns()
        offset = ended - call.clock.now()  # from the call's clock to the time of day
        attributes = {name: value for name, value in facts.attributes.items() if value is not None}
        parent = propagate.extract(facts.headers)
        span = self._tracer.start_span(facts.name, parent, SpanKind.SERVER, attributes, start_time=call.began + offset)
        if not span.is_recording():
            return None
        details = {"request_id": request_id, **call.figures()}
        span.set_attributes({f"bytemill.{name}": value for name, value in details.items() if value})
        if failure is not None:
            _note_failure(span, failure)
        inside = set_span_in_context(span)
        for name, began, until in (call.timeline or [])[:_MOST_STEPS]:
            self._tracer.start_span(name, inside, start_time=began + offset).end(until + offset)
        span.end(ended)
        return format_trace_id(span.get_span_context().trace_id)

    def close(self) -> None:
        """Send the spans that are still waiting. A collector that is down holds the server up only briefly."""
        sending = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
        sending.start()
        sending.join(_FLUSH_SECONDS)


def _exporter(name: str) -> SpanExporter:
    """Each reads its endpoint, headers, certificates and timeout from the standard variables."""
    if name == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        return OverGrpc()
    if name == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

        return OverHttp()
    return ConsoleSpanExporter()


def _note_failure(span: Span, failure: Failure) -> None:
    """By OpenTelemetry's conventions, a server's span is not in error for a mistake of its client's."""
    span.set_attributes({"error.type": failure.cause, "bytemill.error": failure.message[:1000]})
    if failure.cause in _SERVERS_FAULT:
        span.set_status(StatusCode.ERROR, failure.message[:1000])
