"""Makes `riemopt.problems` importable in a bare checkout, where it is a top-level folder."""

import importlib.util
import sys
from pathlib import Path

_source = Path(__file__).resolve().parent.parent / "problems" / "__init__.py"
_spec = importlib.util.spec_from_file_location(__name__, _source)
assert _spec and _spec.loader
sys.modules[__name__] = _package = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_package)
