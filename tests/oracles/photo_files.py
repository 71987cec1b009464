"""Writes JPEGs and PNGs of every kind, whole and damaged, with random pixels."""

import io
import struct
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

# libjpeg-turbo's own encoder, for what Pillow cannot write.
CJPEG = Path(__file__).resolve().parents[2] / ".deps/build/bin/cjpeg"
# For each of PNG's colour types: a name, the samples of a pixel, and the bit depths.
PNG_TYPES = {
    0: ("grey", 1, (1, 2, 4, 8, 16)),
    2: ("rgb", 3, (8, 16)),
    3: ("palette", 1, (1, 2, 4, 8)),
    4: ("grey_alpha", 2, (8, 16)),
    6: ("rgba", 4, (8, 16)),
}
# Each pass's first row and column, and its steps.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]
EXIF, XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
Files = Iterator[tuple[str, bytes]]
rng = np.random.default_rng(0)


def picture(height: int = 19, width: int = 27, mode: str = "RGB") -> Image.Image:
    shape = (height, width, Image.getmodebands(mode))
    # Black and white make the filters overshoot.
    values = rng.integers(-80, 336, shape).clip(0, 255).astype(np.uint8)
    return Image.frombytes(mode, (width, height), values.tobytes())


def save(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def cjpeg(image: Image.Image, flags: str) -> bytes:
    command = [CJPEG, "-optimize", *flags.split()]
    return subprocess.run(command, input=save(image, "PPM"), capture_output=True, check=True).stdout


def with_segments(jpeg: bytes, *app1: bytes) -> bytes:
    segments = (b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data for data in app1)
    return jpeg[:2] + b"".join(segments) + jpeg[2:]


def tiff(value: float, order: str = "<", kind: int = 3) -> bytes:
    """A directory with a camera's make, and then an orientation of TIFF's type `kind`."""
    formats = {1: "B", 3: "H", 4: "I", 5: "II", 11: "f"}
    data = struct.pack(order + formats[kind], *((value * 3, 3) if kind == 5 else (value,)))
    field = struct.pack(order + "I", 46) if kind == 5 else data.ljust(4, b"\0")
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, 2)
    entries = struct.pack(order + "HHIIHHI", 0x10F, 2, 8, 38, 0x112, kind, 1) + field
    return head + entries + bytes(4) + b"Camera\0\0" + data


def xmp(value: int) -> bytes:
    return b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % value


def chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def scanlines(height: int, width: int, bits: int, interlaced: bool = False) -> bytes:
    """Any bytes are valid under any filter. Many are 0, so that some 16-bit values are small."""
    lines = []
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        length = (len(range(left, width, across)) * bits + 7) // 8
        for _ in range(top, height if length else 0, down):
            values = rng.integers(-128, 256, length).clip(0).astype(np.uint8)
            lines.append(bytes([rng.integers(5)]) + values.tobytes())
    return b"".join(lines)


def png(
    height: int = 5,
    width: int = 7,
    color: int = 2,
    depth: int = 8,
    interlaced: bool = False,
    before: bytes = b"",
    after: bytes = b"",
    stream: bytes | None = None,
) -> bytes:
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, interlaced))
    if color == 3:
        # The last index has no colour.
        head += chunk(b"PLTE", rng.bytes(3 * (2**depth - 1)))
    if stream is None:
        stream = zlib.compress(scanlines(height, width, PNG_TYPES[color][1] * depth, interlaced))
    pixels = b"".join(chunk(b"IDAT", part) for part in (stream[:9], b"", stream[9:]))
    return b"\x89PNG\r\n\x1a\n" + head + before + pixels + after + chunk(b"IEND")


def jpeg_kinds() -> Files:
    for sampling in ("1x1", "2x1", "1x2", "2x2", "4x1", "3x2", "2x2,2x1,1x2"):
        yield f"sampled_{sampling.replace(',', '_')}.jpg", cjpeg(picture(), f"-sample {sampling}")
    for flags in ("progressive", "arithmetic", "arithmetic -progressive", "rgb", "grayscale"):
        yield flags.replace(" -", "_") + ".jpg", cjpeg(picture(), "-" + flags)
    yield "restarts.jpg", cjpeg(picture(), "-restart 1B")
    yield "lossless.jpg", cjpeg(picture(6, 9), "-lossless 4")
    yield "12_bit.jpg", cjpeg(picture(6, 9), "-precision 12")
    cmyk = save(picture(9, 13, "CMYK"), "JPEG", optimize=True)
    adobe = cmyk.index(b"Adobe")
    yield "cmyk.jpg", cmyk
    yield "cmyk_unmarked.jpg", cmyk[: adobe - 4] + cmyk[adobe + 12 :]
    yield "ycck.jpg", cmyk[: adobe + 11] + b"\2" + cmyk[adobe + 12 :]
    frames = [picture(6, 9), picture(4, 4)]
    yield "mpo.jpg", save(frames[0], "MPO", save_all=True, append_images=frames[1:], optimize=True)
    plain = cjpeg(picture(), "")
    yield "trailing.jpg", plain + rng.bytes(50)
    yield "padded.jpg", plain.replace(b"\xff\xdb", b"junk\xff\xff\xff\xdb", 1)
    yield "no_end_marker.jpg", plain[:-2] + bytes(16)
    yield "truncated.jpg", plain[:-40]
    yield "truncated_progressive.jpg", cjpeg(picture(), "-progressive")[:-2]


def png_kinds() -> Files:
    for color, (name, _, depths) in PNG_TYPES.items():
        for depth in depths:
            yield f"{name}_{depth}.png", png(5, 7, color, depth)
            yield f"{name}_{depth}_interlaced.png", png(9, 10, color, depth, interlaced=True)
    for height, width in [(1, 1), (1, 6), (6, 1), (2, 2), (4, 3)]:
        yield f"interlaced_{height}x{width}.png", png(height, width, interlaced=True)
    for color, value in [(0, bytes(2)), (2, bytes(6)), (3, b"\0\x80")]:
        yield f"{PNG_TYPES[color][0]}_keyed.png", png(color=color, before=chunk(b"tRNS", value))
    profiles = chunk(b"gAMA", struct.pack(">I", 100_000)) + chunk(b"iCCP", b"bad\0\0profile")
    yield "gamma.png", png(before=profiles + chunk(b"sBIT", b"\4\4\4") + chunk(b"bKGD", bytes(6)))
    yield "unknown_chunk.png", png(before=chunk(b"KILN", b"critical"))
    for name, apart in [("animated", False), ("animated_with_cover", True)]:
        frames = {"save_all": True, "append_images": [picture(5, 7)], "default_image": apart}
        yield f"{name}.png", save(picture(5, 7), "PNG", **frames)
    plain, lines = png(), scanlines(5, 7, 24)
    stream = zlib.compress(lines)
    yield "trailing.png", plain + rng.bytes(50)
    yield "no_end_chunk.png", plain[:-12]
    yield "spare_rows.png", png(stream=zlib.compress(lines * 2))
    yield "spare_bytes.png", png(stream=stream + bytes(9))
    yield "no_zlib_checksum.png", png(stream=stream[:-4])
    yield "wrong_pixels_checksum.png", plain[:-16] + bytes(4) + plain[-12:]
    yield "wrong_header_checksum.png", plain[:29] + bytes(4) + plain[33:]
    yield "wrong_zlib_checksum.png", png(stream=stream[:-4] + bytes(4))
    yield "unknown_filter.png", png(stream=zlib.compress(b"\5" + lines[1:]))
    yield "truncated.png", plain[:-40]


def orientations() -> Files:
    jpeg = cjpeg(picture(5, 7), "")
    for value in range(1, 9):
        yield f"turned_{value}.png", png(19, 27, before=chunk(b"eXIf", tiff(value)))
        yield f"exif_{value}_after.png", png(after=chunk(b"eXIf", tiff(value, ">")))
        for name, order in [("little", "<"), ("big", ">")]:
            yield f"exif_{value}_{name}.jpg", with_segments(jpeg, EXIF + tiff(value, order))
    for name, segments in {
        "exif_9": [EXIF + tiff(9)],
        "exif_byte": [EXIF + tiff(6, kind=1), XMP + xmp(8)],
        "exif_long": [EXIF + tiff(6, ">", 4)],
        "exif_rational": [EXIF + tiff(6, kind=5)],
        "exif_float": [EXIF + tiff(6, kind=11)],
        "exif_split": [EXIF + tiff(6)[:20], EXIF + tiff(6)[20:]],
        "exif_cut": [EXIF + tiff(6)[:40]],
        "exif_junk": [EXIF + b"no header"],
        "exif_over_xmp": [XMP + xmp(6), EXIF + tiff(1)],
        "xmp": [XMP + xmp(6)],
        "xmp_element": [XMP + b"<tiff:Orientation>8</tiff:Orientation>"],
    }.items():
        yield f"{name}.jpg", with_segments(jpeg, *segments)
    with_dpi = save(picture(5, 7), "JPEG", dpi=(72, 72), optimize=True)
    yield "exif_junk_with_dpi.jpg", with_segments(with_dpi, EXIF + b"no header")
    digits = (EXIF + tiff(6)).hex().encode()
    profile = b"\nexif\n%8d\n%s\n%s\n" % (len(digits) // 2, digits[:72], digits[72:])
    for name, kind, data in [
        ("exif_prefixed", b"eXIf", EXIF + tiff(6)),
        ("exif_junk", b"eXIf", b"no header"),
        ("exif_text", b"tEXt", b"exif\0" + tiff(6)),
        ("profile", b"tEXt", b"Raw profile type exif\0" + profile),
        ("profile_compressed", b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
        ("xmp", b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp(8)),
        ("xmp_compressed", b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0key\0" + zlib.compress(xmp(5))),
        ("xmp_bomb", b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(2**20 + 1000))),
    ]:
        yield f"{name}.png", png(after=chunk(kind, data))


def all_files() -> Files:
    yield from jpeg_kinds()
    yield from png_kinds()
    yield from orientations()
    for height, width in [(1, 1), (2, 301), (301, 2)]:
        yield f"shape_{height}x{width}.png", save(picture(height, width), "PNG")
    yield "shape_grey.png", save(picture(40, 70, "L"), "PNG")
    yield "shape_large.jpg", cjpeg(picture(13, 17).resize((210, 150)), "-quality 30")
