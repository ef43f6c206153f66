"""The loops that measure distances. `members` give each row's group."""

import math

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.kernel import kernel

NEIGHBOURS = 5  # `to_neighbours` has a variable for each, so the two must change together
_FARTHEST = 1e15


@kernel
def whiten_rows(
    centres: Floats, whitenings: Floats, members: Ints, readings: Floats, points: Floats, known: Flags
) -> None:
    for row in range(len(members)):
        member, known[row] = members[row], True
        for component in range(readings.shape[1]):
            known[row] &= not math.isnan(readings[row, component])
            total = 0.0
            for metric in range(readings.shape[1]):
                total += (readings[row, metric] - centres[member, metric]) * whitenings[member, metric, component]
            points[row, component] = total if abs(total) < _FARTHEST else _FARTHEST


@kernel
def to_neighbours(bounds: Ints, normal: Array, members: Ints, points: Floats, out: Floats) -> None:
    """A group's `normal` points rise in their last component, so the search ends where that alone is too far."""
    for row in range(len(members)):
        own, point = normal[bounds[members[row]] : bounds[members[row] + 1]], points[row]
        low, high = 0, len(own)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if own[middle, -1] < point[-1] else (low, middle)
        # The least squared distances so far, rising. As variables they stay in registers.
        first = second = third = fourth = fifth = math.inf
        low, in_reach = low - 1, True
        while in_reach:
            in_reach = False
            for other in (low, high):
                if 0 <= other < len(own) and (own[other, -1] - point[-1]) ** 2 < fifth:
                    square, in_reach = 0.0, True
                    for component in range(len(point)):
                        square += (point[component] - own[other, component]) ** 2
                    if square < fifth:
                        fifth, fourth = max(fourth, square), max(third, min(fourth, square))
                        third, second = max(second, min(third, square)), max(first, min(second, square))
                        first = min(first, square)
            low, high = low - 1, high + 1
        nearest, out[row] = (first, second, third, fourth, fifth), 0.0
        for square in nearest:
            out[row] += math.sqrt(square) / len(nearest)


@kernel
def isolate(
    tree_bounds: Ints,
    roots: Ints,
    components: Array,
    numbers: Array,
    skips: Array,
    members: Ints,
    points: Array,
    out: Floats,
) -> None:
    for row in range(len(members)):
        first, end, total = tree_bounds[members[row]], tree_bounds[members[row] + 1], 0.0
        for tree in range(first, end):
            node = roots[tree]
            while skips[node]:
                node += 1 if points[row, components[node]] <= numbers[node] else skips[node]
            total += numbers[node]
        out[row] = 2.0 ** (-total / (end - first))
