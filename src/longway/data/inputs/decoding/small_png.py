"""Small, plain PNGs, for which Pillow takes far longer to open the file than to decode it."""

import os
import struct
import zlib

from PIL import Image

_MOST_BYTES, _MOST_PIXELS = 2**16, 2**18
_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_MODES = {b"\x08\x00\x00\x00\x00": "L", b"\x08\x02\x00\x00\x00": "RGB"}
"""By the rest of the header: 8 bits of grey or of colour, and no interlacing."""
_HARMLESS = {b"IHDR", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"bKGD", b"tIME"}
"""These chunks neither turn an image nor make it transparent."""


def read_small_png(path: os.PathLike[str]) -> Image.Image | None:
    """None for any other file, and for one with any fault, which the general reader then names."""
    try:
        with open(path, "rb", buffering=0) as stream:
            content = stream.read(_MOST_BYTES)
        if not content.startswith(_START) or (mode := _MODES.get(content[24:29])) is None:
            return None
        width, height = struct.unpack_from(">II", content, len(_START))
        if not 0 < width * height <= _MOST_PIXELS or not (data := _image_data(content)):
            return None
        return Image.frombytes(mode, (width, height), data, "zip", mode)
    except (OSError, ValueError, struct.error):
        return None


def _image_data(content: bytes) -> bytes | None:
    """The IDAT chunks, joined, if all chunks are whole and the others are harmless."""
    start = 8
    parts: list[bytes] = []
    while True:
        length, kind = struct.unpack_from(">I4s", content, start)
        end = start + 8 + length
        if struct.unpack_from(">I", content, end)[0] != zlib.crc32(content[start + 4 : end]):
            return None
        if kind == b"IEND":
            return b"".join(parts)
        if kind == b"IDAT":
            parts.append(content[start + 8 : end])
        elif kind not in _HARMLESS:
            return None
        start = end + 4
