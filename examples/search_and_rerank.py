"""Search a few passages by meaning, and then let a reranker order the best of them.

    bytemill serve models                # in another terminal
    bytemill push hf://sentence-transformers/all-MiniLM-L6-v2
    bytemill push hf://cross-encoder/ms-marco-MiniLM-L6-v2
    python examples/search_and_rerank.py "How long should I knead bread?"

An embedder reads each passage once, ahead of any query, so it can search millions. A reranker reads the query and a
passage together, which is more accurate and far slower, so it gets only the candidates.
"""

import os
import sys

import numpy as np

import bytemill

EMBEDDER, RERANKER, CANDIDATES = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2", 3
PASSAGES = [
    "The albatross can fly for hours without once beating its wings.",
    "The kiwi is a flightless bird that hunts by smell at night.",
    "Bats are the only mammals that truly fly.",
    "Flights from Oslo were cancelled because of the snow.",
    "Knead the dough for ten minutes, then let it rise.",
    "A sourdough starter should be fed every day.",
]


def main(query: str) -> None:
    with bytemill.Client(os.environ.get("BYTEMILL_URL", "http://127.0.0.1:8000")) as client:
        index = client.embed(EMBEDDER, PASSAGES)
        similarity = index @ client.embed(EMBEDDER, query)[0]  # the vectors have length 1, so this is the cosine
        found = np.argsort(-similarity)[:CANDIDATES]
        print("relevance  cosine  passage")
        for position, relevance in client.rerank(RERANKER, query, [PASSAGES[row] for row in found]):
            print(f"{relevance:9.3f}  {similarity[found[position]]:6.3f}  {PASSAGES[found[position]]}")


if __name__ == "__main__":
    try:
        main(" ".join(sys.argv[1:]) or "How long should I knead bread?")
    except bytemill.Error as error:
        sys.exit(f"error: {error}")
