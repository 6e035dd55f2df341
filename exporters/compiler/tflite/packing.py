"""A flatbuffer builder with the methods that the schema's generated `Pack` code calls.

The library's own builder takes most of a search's time outside LiteRT, holds three copies of the weights, and ignores
the schema's request to align buffers to 16 bytes. This one collects pieces from the back, and joins them once.
"""

import struct
from functools import partial

import numpy as np

_CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i", "Uint32": "I"}
_CODES |= {"Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d"}
_OFFSET = "L"  # four bytes like "I", and told apart from it
_BUFFER_ALIGNMENT = 16
_Fields = tuple[tuple[int, str], ...]  # the slot and the type code of each field that a table has


class Packer:
    """Builds one flatbuffer. Like the library's builder, it gives each offset as a distance from the file's end."""

    def __init__(self) -> None:
        self._pieces, self._size, self._length = list[bytes | memoryview](), 0, 0
        self._fields: dict[tuple[int, str], float] = {}
        self._layouts: dict[_Fields, tuple[struct.Struct, dict[tuple[int, str], int], int]] = {}
        for name, code in _CODES.items():
            setattr(self, f"Prepend{name}", partial(self._element, struct.Struct(f"<{code}")))
            setattr(self, f"Prepend{name}Slot", partial(self._field, code))
        self.PrependUOffsetTRelativeSlot = partial(self._field, _OFFSET)

    def finish(self, root: int, identifier: bytes) -> bytes:
        """The file whose root is the table at this offset."""
        self._align(_BUFFER_ALIGNMENT, 8)
        return b"".join([struct.pack("<I", self._size + 8 - root), identifier, *reversed(self._pieces)])

    def StartObject(self, _: int) -> None:
        """Begins a table."""
        self._fields = {}

    def EndObject(self) -> int:
        """Writes the table, and returns its offset."""
        key = tuple(self._fields)
        layout, places, vtable = self._layouts.get(key) or self._layouts.setdefault(key, self._lay_out(key))
        self._align(8, layout.size - 4)  # its widest fields come first, after the four bytes that lead to the vtable
        start, given = self._size + layout.size, self._fields
        values = [start - place - given[f] if f[1] == _OFFSET else given[f] for f, place in places.items()]
        return self._put(layout.pack(vtable - start, *values))

    def StartVector(self, width: int, length: int, alignment: int) -> None:
        """Begins a vector, whose elements follow from the last to the first."""
        self._length = length
        self._align(max(alignment, 4), width * length)

    def PrependUOffsetTRelative(self, offset: int) -> None:
        """Adds an element to a vector of tables."""
        self._put(struct.pack("<I", self._size + 4 - offset))

    def EndVector(self) -> int:
        """Ends the vector, and returns its offset."""
        return self._put(struct.pack("<I", self._length))

    def CreateNumpyVector(self, array: np.ndarray) -> int:
        """Writes a vector without copying it, and returns its offset."""
        self.StartVector(array.itemsize, array.size, _BUFFER_ALIGNMENT if array.dtype == np.uint8 else array.itemsize)
        self._put(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8).data)
        return self.EndVector()

    def CreateString(self, text: str | bytes) -> int:
        """Writes a string, and returns its offset."""
        content = text.encode() if isinstance(text, str) else text
        return self._put(struct.pack("<I", len(content)) + content + bytes(4 - (self._size + len(content)) % 4))

    def _lay_out(self, fields: _Fields) -> tuple[struct.Struct, dict[tuple[int, str], int], int]:
        """Writes a vtable. Returns the format of its tables, the place of each field in them, and its offset."""
        form, places = "<i", {}
        for field in sorted(fields, key=lambda field: -struct.calcsize(f"<{field[1]}")):
            places[field], form = struct.calcsize(form), form + field[1]
        by_slot = {slot: place for (slot, _), place in places.items()}
        entries = [struct.calcsize(form), *(by_slot.get(slot, 0) for slot in range(max(by_slot, default=-1) + 1))]
        self._align(2, 0)
        vtable = self._put(struct.pack(f"<{len(entries) + 1}H", 2 * len(entries) + 2, *entries))
        return struct.Struct(form), places, vtable

    def _field(self, code: str, slot: int, value: float, default: float) -> None:
        if value != default:
            self._fields[slot, code] = value

    def _element(self, form: struct.Struct, value: float) -> None:
        self._put(form.pack(value))

    def _align(self, alignment: int, coming: int) -> None:
        if padding := -(self._size + coming) % alignment:
            self._put(bytes(padding))

    def _put(self, piece: bytes | memoryview) -> int:
        self._pieces.append(piece)
        self._size += len(piece)
        return self._size
