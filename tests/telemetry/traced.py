"""An app that sets up an OpenTelemetry SDK as the docs show, with a file for its exporter."""

import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from tests.web.console.stall import Faults, make_app

exporter = ConsoleSpanExporter(
    out=Path(f"spans-{os.getpid()}.jsonl").open("w"),  # noqa: SIM115
    formatter=lambda span: span.to_json(indent=None) + "\n",
)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))
trace.set_tracer_provider(provider)

app = make_app(Faults(undo=True))
