"""Which way up a photo is. TensorFlow's decoders ignore that, and a site's Python need not have Pillow."""

import contextlib
import struct
from typing import IO

UPRIGHT = 1
_START, _APP1, _PIXELS = b"\xff\xd8", 0xFFE1, 0xFFDA
_HEADER, _TAG = b"Exif\0\0", 274


def orientation(file: IO[bytes]) -> int:
    """EXIF's 1 to 8. What is no JPEG, or has no such tag or a damaged one, is upright."""
    if file.read(2) != _START:
        return UPRIGHT
    with contextlib.suppress(struct.error):
        while True:
            marker, length = struct.unpack(">HH", file.read(4))
            if marker == _PIXELS or marker < 0xFF00 or length < 2:
                break
            segment = file.read(length - 2)
            if marker == _APP1 and segment.startswith(_HEADER):
                return _tag_in(segment[len(_HEADER) :])
    return UPRIGHT


def _tag_in(tiff: bytes) -> int:
    order = "<" if tiff.startswith(b"II") else ">"
    (directory,) = struct.unpack_from(order + "I", tiff, 4)
    (count,) = struct.unpack_from(order + "H", tiff, directory)
    for index in range(count):
        tag, _, _, value = struct.unpack_from(order + "HHIH", tiff, directory + 2 + 12 * index)
        if tag == _TAG and 1 <= value <= 8:
            return int(value)
    return UPRIGHT
