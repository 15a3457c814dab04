"""Reading a token's neighbour, where texts lie end to end."""

import numpy as np

from bytemill.conversion.building.builder import Builder


def neighbours(graph: Builder, x: str, distance: int, outside: str) -> str:
    """For each token, the row of x that is `distance` later, or `outside` where that would be in another text."""
    if not distance:
        return x

    def indices(*values: int) -> str:
        return graph.constant(f"indices_{'_'.join(map(str, values))}", np.array(values, np.int64))

    def shifted(rows: str) -> str:
        padded = graph.node("Pad", rows, indices(max(-distance, 0), 0, max(distance, 0), 0))
        start, end = (distance, 2**63 - 1) if distance > 0 else (0, distance)
        return graph.node("Slice", padded, indices(start), indices(end), indices(0))

    # Two tokens are in one text if the later one has at least that many before it.
    positions = graph.reshape("positions", 0, 1)
    least = graph.constant(f"distance_{abs(distance)}", np.array(abs(distance), np.int32))
    is_inside = graph.node("GreaterOrEqual", shifted(positions) if distance > 0 else positions, least)
    return graph.node("Where", is_inside, shifted(x), outside)
