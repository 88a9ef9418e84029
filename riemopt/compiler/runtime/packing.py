"""Trees in the form that kernels take and give: addresses and numbers, with no array objects.

Making or inspecting a CuPy array costs microseconds, and a solver's state has dozens. So a tree is
packed once however often it is passed, and a result becomes arrays only where Python looks at it.
"""

import functools
import weakref
from collections.abc import Hashable
from typing import Any

from ..._core.arrays import Array, device_of
from ..._core.trees import Tree, flatten, unflatten
from ..backends.base import Unsupported, loads_wide
from ..backends.choice import array_backend
from ..tracing.tracer import Tracer


class Table:
    """A flat array that kernels write to in place. It belongs to no member and never shrinks."""

    def __init__(self, entries: Array) -> None:
        self.entries, self.dtype = entries, entries.dtype


class Opaque:
    """An argument that no kernel can take, such as a Python callback or a sparse matrix."""

    dtype = None

    def __init__(self, value: Any) -> None:
        self.value = value


class Form:
    """A tuple without its values. Equal forms are one object, so a form is a cheap key.

    The signature has `(kind, shape, dtype)` for each value, or the form of a packed one.
    """

    def __init__(self, skeleton: Any, signature: tuple) -> None:
        self.skeleton, self.signature = skeleton, signature
        self._packed: list[Form] = []  # which live as long as this form's kernels

    @functools.cached_property
    def plain(self) -> "Form":
        """The same, with what is packed inside it spelled out."""
        entries = iter(self.signature)
        signature: list[tuple] = []

        def spelled(part: Any) -> Hashable:
            if part is not ...:
                return tuple(map(spelled, part)) if type(part) is tuple else part
            entry = next(entries)
            signature.extend(entry.plain.signature if isinstance(entry, Form) else [entry])
            return entry.plain.skeleton if isinstance(entry, Form) else ...

        plain = form_of(spelled(self.skeleton), tuple(signature))
        plain._packed.append(self)
        return plain

    @functools.cached_property
    def parts(self) -> list[tuple[Any, int, int]]:
        """For each part of a plain form: its form, `...` or a setting, and its span of values."""
        parts, stop = [], 0
        for part in self.skeleton[1:]:
            start, stop = stop, stop + _count(part)
            form = form_of(part, self.signature[start:stop]) if type(part) is tuple else part
            parts.append((form, start, stop))
        return parts


_forms: weakref.WeakValueDictionary[tuple, Form] = weakref.WeakValueDictionary()


def form_of(skeleton: Any, signature: tuple) -> Form:
    key = (skeleton, signature)
    return _forms.get(key) or _forms.setdefault(key, Form(*key))


def _count(part: Any) -> int:
    return sum(map(_count, part)) if type(part) is tuple else part is ...


class Packed:
    """A tuple as a kernel's arguments: two words for an array, one for a real number or a table."""

    dtype = None  # so that it is one value of a tree that holds it
    form: Form
    members: int
    device: int
    words: list[Any]
    tree: Tree


class Arguments(Packed):
    """A packed tuple of arrays. Raises `Unsupported` if no kernel can take it."""

    def __init__(self, tree: tuple) -> None:
        self.tree = tree
        self._values: list[Any] = []
        skeleton = flatten(tree, self._values)
        signature: list[Hashable] = []
        members, first = 1, None
        for a in self._values:
            if isinstance(a, Packed):
                length = a.members
                signature.append(a.form)
            elif type(a) is Tracer or type(a) is Opaque:
                raise Unsupported("it calls Python code or multiplies by a sparse matrix")
            elif shape := getattr(a, "shape", None):
                length = shape[0]
                signature.append(("array", shape[1:], a.dtype))
            else:
                signature.append(("table" if type(a) is Table else "number", (), a.dtype))
                continue
            if first is None or length != 1:
                members, first = length, a
        self.form, self.members = form_of(skeleton, tuple(signature)), members
        self.device = first.device if isinstance(first, Packed) else device_of(first)

    @functools.cached_property
    def words(self) -> list[Any]:  # type: ignore[override]
        address, words = array_backend(self.device).address, []
        for i, entry in enumerate(self.form.signature):
            a = self._values[i]
            if type(entry) is Form:
                words += a.words
            elif entry[0] == "array":
                step = int(len(a) > 1)
                if not a.flags.c_contiguous or (address(a) % 16 and loads_wide(*entry[1:])):
                    a, step = _readable(a, address(a) % 16 and loads_wide(*entry[1:]))
                    self._values[i] = a
                words += (address(a), step)
            elif entry[0] == "table":
                words.append(address(a.entries))
            else:
                words += (a.real, a.imag) if entry[2].kind == "c" else (a,)
        return words


def _readable(a: Array, is_misaligned: int) -> tuple[Array, int]:
    """The array or a copy, and how many members apart its members lie."""
    first = a[:1]
    step, rest = divmod(a.strides[0], first.nbytes) if len(a) > 1 else (0, 0)
    if first.flags.c_contiguous and not (rest or is_misaligned):
        return a, step
    return (a.copy(order="C"), 1) if step or rest else (first.copy(order="C"), 0)


class Results(Packed):
    """A tuple that a kernel has stored. Its parts can be read by position or by field name."""

    def __init__(self, form: Form, members: int, device: int, memory: list, words: list) -> None:
        self.form, self.members, self.device, self.words = form, members, device, words
        self._memory = memory

    def _array(self, i: int) -> Array:
        _, shape, dtype = self.form.signature[i]
        view = array_backend(self.device).view
        return view(self._memory[i], self.words[2 * i], (self.members, *shape), dtype)

    def __getitem__(self, position: int) -> Any:
        """An array, a setting, or a tuple that is still packed."""
        part, start, stop = self.form.parts[position]
        if not isinstance(part, Form):
            return self._array(start) if part is ... else part
        memory, words = self._memory[start:stop], self.words[2 * start : 2 * stop]
        return Results(part, self.members, self.device, memory, words)

    def __getattr__(self, field: str) -> Any:
        fields = getattr(self.form.skeleton[0], "_fields", ())
        if field not in fields:
            raise AttributeError(field)
        return self[fields.index(field)]

    @functools.cached_property
    def tree(self) -> Tree:
        return unflatten(self.form.skeleton, map(self._array, range(len(self._memory))))


def unpacked(value: Any) -> Tree:
    return value.tree if isinstance(value, Packed) else value
