"""Exact search for a set of players who are all near one another, within a budget of work."""

from collections.abc import Iterator

import numpy as np


class OutOfBudget(Exception):
    pass


class CliqueSearch:
    """Branch and bound, with sets as the bits of integers. The budget counts steps, so results are repeatable."""

    def __init__(self, budget: int) -> None:
        self._left = budget

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise OutOfBudget

    def _branches(self, candidates: int, near: list[int], needed: int) -> Iterator[tuple[int, int]]:
        """Each node worth trying, with the candidates that it leaves.

        Nodes of one colour exclude each other, so `needed` nodes include one beyond the first `needed` - 1 colours.
        """
        self._spend(candidates.bit_count() + 1)
        uncoloured, colour, worth = candidates, 0, []
        while uncoloured:
            free, colour = uncoloured, colour + 1
            while free:
                bit = free & -free
                node = bit.bit_length() - 1
                free, uncoloured = free & ~near[node] ^ bit, uncoloured ^ bit
                if colour >= needed:
                    worth.append(node)
        for node in reversed(worth):
            yield node, candidates & near[node]
            candidates ^= 1 << node

    def find(self, joined: np.ndarray, size: int) -> list[int] | None:
        """`size` nodes that are all `joined`, or None if there are none."""
        joined = joined & ~np.eye(len(joined), dtype=bool)
        degree, kept = joined.sum(axis=1), np.ones(len(joined), dtype=bool)
        self._spend(len(joined) ** 2 // 200)
        while (weak := kept & (degree < size - 1)).any():
            kept &= ~weak
            degree -= joined[weak].sum(axis=0)
        nodes = np.flatnonzero(kept)[np.argsort(-degree[kept], kind="stable")]
        rows = np.packbits(joined[np.ix_(nodes, nodes)], axis=1, bitorder="little")
        near = [int.from_bytes(row.tobytes(), "little") for row in rows]
        chosen, stack = [], [self._branches((1 << len(nodes)) - 1, near, size)]
        while stack:
            if (branch := next(stack[-1], None)) is None:
                stack.pop()
                del chosen[-1:]
                continue
            chosen.append(branch[0])
            if len(chosen) == size:
                return nodes[chosen].tolist()
            stack.append(self._branches(branch[1], near, size - len(chosen)))
        return None
