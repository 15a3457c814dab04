"""Writes the generated parts of docs/onnx-models.md: the operators and, with --count, how many node tests pass.

python -m tests.graph.operator_docs [--count]
"""

import re
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import onnx

from bytemill.graph.onnx import bag_loops
from bytemill.graph.onnx.operators import OPERATORS

PAGE = Path(__file__).parents[2] / "docs" / "onnx-models.md"

# From a kind of operator that does not load to a pattern in its names.
LEFT_OUT = {
    "On strings or maps": r"String|Regex|TfIdf|CategoryMapper|CastMap|DictVectorizer",
    "On each tensor of a sequence": r"SequenceMap",
    "Trees and kernel machines": r"TreeEnsemble|SVM",
    "For text generation and its weight formats": r"LinearAttention|[Pp]ack",
    "Decoding files, which [image models](image-models.md) do before the network": r"ImageDecoder",
    "Others": r"",
}


def with_part(page, name, text):
    pattern = rf"(?s)(<!-- generated: {name} -->\n).*?(<!-- end -->)"
    page, count = re.subn(pattern, lambda found: f"{found[1]}{text}\n{found[2]}", page)
    assert count == 1, f"the page needs one part named {name!r}"
    return page


def paragraph(title, names):
    return textwrap.fill(f"**{title} ({len(names)}):** {', '.join(sorted(names, key=str.lower))}.", 120)


def with_list(page):
    parts = [
        paragraph(f"Domain `{domain}`" if domain else "Standard", [name for own, name in OPERATORS if own == domain])
        for domain in sorted({domain for domain, _ in OPERATORS} - {bag_loops.DOMAIN})
    ]
    return with_part(page, "operators", "\n\n".join(parts))


def missing_operators():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain in ("", "ai.onnx.ml")}
    groups = defaultdict(list)
    for name in sorted(standard - {name for domain, name in OPERATORS if domain in ("", "ai.onnx.ml")}):
        groups[next(reason for reason, pattern in LEFT_OUT.items() if re.search(pattern, name))].append(name)
    rows = [f"| {reason} | {', '.join(groups[reason])} |" for reason in LEFT_OUT if reason in groups]
    return ["The remaining tests use operators that do not load:", "", "| Kind | Operators |", "|---|---|", *rows]


def with_counts(page):
    from tests.graph.node_tests import ALL_CASES, CASES, refusal_of

    reasons = Counter(map(refusal_of, CASES))
    summary = (
        f"Of the {len(ALL_CASES):,} node tests in onnx {onnx.__version__}, {len(CASES):,} use only these operators, "
        f"and {reasons.pop(None):,} pass. The others are refused at load, unless their row says otherwise:"
    )
    rows = [f"| {reason} | {count} |" for reason, count in reasons.most_common()]
    lines = [textwrap.fill(summary, 120), "", "| Reason | Tests |", "|---|---|", *rows, "", *missing_operators()]
    return with_part(page, "node tests", "\n".join(lines))


if __name__ == "__main__":
    listed = with_list(PAGE.read_text())
    PAGE.write_text(with_counts(listed) if "--count" in sys.argv else listed)
