"""Reads a few fields of a flatbuffer by their positions. Planning does so, and the flatbuffers library needs NumPy."""

import mmap
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """A table's methods take the position of a field. They raise struct.error if the buffer is damaged."""

    content: bytes | mmap.mmap
    start: int

    @classmethod
    def root(cls, content: bytes | mmap.mmap) -> "Table":
        return cls(content, cls(content, 0)._followed(0))

    def byte(self, field: int) -> int:
        return self._number("B", at) if (at := self._place(field)) else 0

    def table(self, field: int) -> "Table | None":
        return Table(self.content, self._followed(at)) if (at := self._place(field)) else None

    def tables(self, field: int) -> list["Table"]:
        return [Table(self.content, self._followed(at)) for at in self._items(field, 4)]

    def floats(self, field: int) -> list[float]:
        return [struct.unpack_from("<f", self.content, at)[0] for at in self._items(field, 4)]

    def integers(self, field: int) -> list[int]:
        return [self._number("i", at) for at in self._items(field, 4)]

    def text(self, field: int) -> str:
        items = self._items(field, 1)
        return self.content[items.start : items.stop].decode(errors="replace")

    def _items(self, field: int, size: int) -> range:
        if not (at := self._place(field)):
            return range(0)
        start = self._followed(at)
        return range(start + 4, start + 4 + size * self._number("I", start), size)

    def _place(self, field: int) -> int:
        """0 for a field that is absent. A table starts with the distance to the list of its fields' offsets."""
        offsets, slot = self.start - self._number("i", self.start), 4 + 2 * field
        offset = self._number("H", offsets + slot) if slot < self._number("H", offsets) else 0
        return offset and self.start + offset

    def _followed(self, at: int) -> int:
        return at + self._number("I", at)

    def _number(self, kind: str, at: int) -> int:
        return struct.unpack_from(f"<{kind}", self.content, at)[0]
