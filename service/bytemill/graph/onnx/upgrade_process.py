"""The child process of `upgrading.py`: a model comes on standard input, and leaves upgraded on standard output.

Usage: upgrade_process.py OLDEST_OPSET MOST_BYTES. It imports nothing of Bytemill, so that it starts quickly.
"""

import resource
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx.inliner
import onnx.version_converter
from onnx import FunctionProto, ModelProto, NodeProto

_WORKING_BYTES = 2**30
_CPU_SECONDS = 30  # so that it also ends if its parent has gone


def _confine() -> None:
    """From here on the process can open no file, and take only so much more memory and time."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = {
        resource.RLIMIT_AS: in_use + _WORKING_BYTES,
        resource.RLIMIT_CPU: _CPU_SECONDS,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_NOFILE: 0,
    }
    for kind, wanted in limits.items():
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard),) * 2)


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _spell_out_defaults(model: ModelProto) -> None:
    """Give each call the attributes for which it relies on its function's defaults, since onnx's inliner drops those.

    Functions come after those that they call. A call may pass on an attribute of its own function, which may in turn be
    left out. That function then gets an alias of the attribute, with the default that the call needs.
    """
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    aliases: dict[int, dict[str, str]] = {id(function): {} for function in functions.values()}

    def complete(call: NodeProto, callee: FunctionProto, caller: FunctionProto | None) -> None:
        given = {attribute.name: attribute for attribute in call.attribute}
        for default in callee.attribute_proto:
            name = aliases[id(callee)].get(default.name, default.name)
            if name != default.name or name not in given:
                call.attribute.append(given.get(name, default))
                call.attribute[-1].name = default.name
            passed = next(attribute for attribute in call.attribute if attribute.name == default.name)
            if caller and passed.ref_attr_name in caller.attribute:
                alias = f"{passed.ref_attr_name}#{len(caller.attribute_proto)}"
                aliases[id(caller)][alias] = passed.ref_attr_name
                caller.attribute_proto.append(default)
                caller.attribute_proto[-1].name = passed.ref_attr_name = alias

    for caller in (*functions.values(), None):
        for node in _all_nodes((caller or model.graph).node):
            if callee := functions.get((node.domain, node.op_type, node.overload)):
                complete(node, callee, caller)


def _inlined(model: ModelProto) -> ModelProto:
    imported = {entry.domain: entry for function in model.functions for entry in function.opset_import}
    for domain in imported.keys() - {entry.domain for entry in model.opset_import}:
        model.opset_import.append(imported[domain])
    _spell_out_defaults(model)
    return onnx.inliner.inline_local_functions(model, convert_version=True)


def main(oldest_opset: int, most_bytes: int) -> None:
    content = sys.stdin.buffer.read()
    _confine()
    try:
        model = ModelProto.FromString(content)
        if model.functions:
            model = _inlined(model)
        if any(entry.domain in ("", "ai.onnx") and entry.version < oldest_opset for entry in model.opset_import):
            model = onnx.version_converter.convert_version(model, oldest_opset)
        content = model.SerializeToString()
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
    if len(content) > most_bytes:
        sys.exit(f"the result has {len(content):,} bytes, and the limit is {most_bytes:,}")
    sys.stdout.buffer.write(content)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
