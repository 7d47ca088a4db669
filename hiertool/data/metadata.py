"""An image's metadata, which is often faulty where the picture is sound."""

from typing import BinaryIO, NamedTuple

from PIL import Image

ORIENTATION_TAG = 0x0112
ORIENTATION_TO_TURN = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
JPEG_NOTES = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # all but 0xEE, which says how the colours are stored
JPEG_SCAN = 0xDA


class Stripped(NamedTuple):
    content: bytes
    exif: bytes  # which may still give the orientation


def orientation(image: Image.Image) -> Image.Transpose | None:
    """What turns an image upright."""
    try:
        return ORIENTATION_TO_TURN.get(image.getexif().get(ORIENTATION_TAG, 1))
    except Exception:  # Pillow's EXIF parser raises many kinds
        return None


def _stripped_png(content: bytes) -> Stripped:
    kept, exif, start = [PNG], b"", len(PNG)
    while len(kind := content[start + 4 : start + 8]) == 4 and kind.isalpha():
        stop = start + 12 + int.from_bytes(content[start : start + 4])
        if kind in PNG_PICTURE:
            kept.append(content[start:stop])
        elif kind == b"eXIf":
            exif = content[start + 8 : stop - 4]
        start = stop
    return Stripped(b"".join(kept), exif)


def _stripped_jpeg(content: bytes) -> Stripped:
    kept, exif, start = [JPEG], b"", len(JPEG)
    while start + 4 <= len(content) and content[start] == 0xFF and content[start + 1] != JPEG_SCAN:
        stop = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if content[start + 1] not in JPEG_NOTES:
            kept.append(content[start:stop])
        elif content.startswith(b"Exif\0", start + 4):
            exif = content[start + 4 : stop]
        start = stop
    return Stripped(b"".join(kept) + content[start:], exif)


def without_metadata(file: BinaryIO) -> Stripped | None:
    """A PNG or JPEG with only what makes its picture. None for another format, or if there is nothing to remove."""
    file.seek(0)
    start = file.read(len(PNG))
    if not start.startswith((PNG, JPEG)):
        return None
    content = start + file.read()
    stripped = _stripped_png(content) if start == PNG else _stripped_jpeg(content)
    return stripped if len(stripped.content) < len(content) else None
