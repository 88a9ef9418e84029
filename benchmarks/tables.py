"""Prints Markdown tables."""

from collections.abc import Iterable

import numpy as np


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(text, cells)), "|", flush=True)


def text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell >= 1000 else f"{cell:.3g}"
    return "" if cell is None else str(cell)


def print_summary(ratios: Iterable[tuple[str, float]]) -> None:
    """Sums up each group of ratios, which are a peer's time over riemopt's."""
    groups: dict[str, list[float]] = {}
    for group, ratio in ratios:
        groups.setdefault(group, []).append(ratio)
    if groups:
        print_header("Rows", "Count", "Geometric mean", "Least ratio", "Slower than the peer")
    for group, values in groups.items():
        mean = np.exp(np.mean(np.log(values)))
        print_row(group, len(values), mean, min(values), sum(ratio < 1 for ratio in values))
