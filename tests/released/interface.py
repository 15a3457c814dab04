"""What programs can rely on in the installed release, as a set of lines: arguments, flags, routes and metrics."""

import inspect
from importlib import import_module

import httpx
import typer
from prometheus_client.parser import text_string_to_metric_families

import bytemill
from bytemill.cli.main import COMMANDS, build_app


def arguments(name, function):
    yield f"python {name}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"at {position}"
        yield f"python {name} takes {parameter.name} {place}"
        if parameter.default is not parameter.empty and not inspect.isfunction(parameter.default):
            yield f"python {name} defaults {parameter.name} to {parameter.default!r}"


def python_names():
    for module in (bytemill, import_module("bytemill.runtime")):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                yield from arguments(path, value)
                continue
            yield from (f"python {path} is a {base.__name__}" for base in value.__mro__ if issubclass(base, Exception))
            for member, content in inspect.getmembers(value):
                if member.startswith("_") and member not in ("__init__", "__call__"):
                    continue
                if inspect.isfunction(content) or inspect.ismethod(content):
                    yield from arguments(f"{path}.{member}", content)
                elif isinstance(content, property):
                    yield f"python {path}.{member}"


def flags():
    for name in COMMANDS:
        for parameter in typer.main.get_command(build_app([name])).commands[name].params:
            spellings = parameter.opts + parameter.secondary_opts
            yield from (f"command {name} {flag}" for flag in spellings if flag.startswith("-"))
            if parameter.envvar:
                yield f"command {name} reads {parameter.envvar}"


def routes(url):
    for path, operations in httpx.get(f"{url}/openapi.json").json()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in operations)


def metrics(url):
    for family in text_string_to_metric_families(httpx.get(f"{url}/metrics").text):
        for sample in family.samples:
            yield f"metric {family.type} {sample.name} {sorted(sample.labels)}"
            yield from (f"metric {sample.name} {key}={text}" for key, text in sample.labels.items() if key != "model")


def interface(url):
    return {*python_names(), *flags(), *routes(url), *metrics(url)}
