"""Makes `riemopt.problems` importable in a bare checkout, where it is a top-level folder."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "problems")]
