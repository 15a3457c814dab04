"""English to embed, with no download: the standard library's docstrings."""

import importlib
import inspect
import random
import re
from functools import cache

MODULES = (
    "argparse asyncio collections decimal difflib doctest email.message inspect logging pickle socket ssl threading"
)

Workloads = dict[str, list[list[str]]]


@cache
def sentences() -> list[str]:
    found = {}
    for module in map(importlib.import_module, MODULES.split()):
        owners = [module, *(member for _, member in inspect.getmembers(module, inspect.isclass))]
        for member in (member for owner in owners for _, member in inspect.getmembers(owner, inspect.isroutine)):
            text = " ".join((member.__doc__ or "").split())
            found |= dict.fromkeys(re.findall(r"(?:^|(?<=\. ))[A-Z][A-Za-z ,'-]{25,240}\.", text))
    return sorted(found)


def short_texts(count: int) -> list[str]:
    """About a dozen tokens each, as a search query has."""
    return random.Random(0).sample([text for text in sentences() if len(text) < 70], count)


def workloads(*, halved: bool = False) -> Workloads:
    """The requests of each kind of traffic, `halved` for a slow model. Their texts differ in length."""
    draw = random.Random(0)
    batches = {
        "sentences": draw.sample(sentences(), 32),
        "passages": [" ".join(draw.sample(sentences(), draw.randint(5, 14))) for _ in range(8)],
        # 300 to 512 tokens, as retrieval systems cut documents. A token is 4.5 characters or so.
        "chunks": [" ".join(draw.sample(sentences(), 100))[:length] for length in (1450, 1750, 2000, 2250)],
    }
    kept = slice(halved, None, 1 + halved)
    queries = {"1 query": [[text] for text in short_texts(16)[kept]]}
    return queries | {f"{len(texts[kept])} {kind}": [texts[kept]] for kind, texts in batches.items()}
