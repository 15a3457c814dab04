"""`bytemill info`."""

from importlib import metadata

import typer

from bytemill.binding import machine


def info() -> None:
    """Show the CPU, and the instruction set and threads that Bytemill would use on it.

    BYTEMILL_ISA picks another of the available instruction sets, and BYTEMILL_THREADS another thread count.
    """
    facts = {
        "version": metadata.version("bytemill"),
        "cpu": machine.cpu_name(),
        "instruction set": machine.isa(),
        "available": ", ".join(machine.available_isas()),
        "threads": machine.threads(),
    }
    for label, value in facts.items():
        typer.echo(f"{label:<17}{value}")
