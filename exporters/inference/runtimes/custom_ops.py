"""Reads the names of a TFLite file's custom ops, without its schema, which not every interpreter comes with."""

import struct

_OPERATOR_CODES = _CUSTOM_CODE = 1  # their positions among the fields of Model and of OperatorCode


def custom_ops(content: bytes) -> list[bytes]:
    """Raises ValueError for a file that is cut short, or is no flatbuffer."""

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(f"<{kind}", content, at)[0]

    def followed(at: int) -> int:
        return at + number("I", at)

    def vector(table: int, field: int, item_size: int) -> range:
        """The positions of its items. A table starts with the distance to the list of its fields' offsets."""
        offsets, slot = table - number("i", table), 4 + 2 * field
        if slot >= number("H", offsets) or not (offset := number("H", offsets + slot)):
            return range(0)
        start = followed(table + offset)
        return range(start + 4, start + 4 + item_size * number("I", start), item_size)

    try:
        names = [vector(followed(code), _CUSTOM_CODE, 1) for code in vector(followed(0), _OPERATOR_CODES, 4)]
    except struct.error as error:
        raise ValueError("It is not a whole TFLite file.") from error
    return [content[name.start : name.stop] for name in names if name]
