"""Images for requests, and hand-written models whose answers follow from the pixels."""

import base64
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

# The mean of each colour, for a photo of any size.
MEANS_MANIFEST = """\
format: 1
input { name: "x" dtype: FP32 shape: [-1, 3, -1, -1] axes: ["batch", "", "", ""] }
output { name: "y" }
image { task: EMBED }
node { op { mean_dim { dim: 3 keep_dim: false } } }
node { name: "y" op { mean_dim { dim: 2 keep_dim: false } } }
"""
# Which of 3 rows is brightest. It has no labels, and no axis to batch on.
ROWS_MANIFEST = """\
format: 1
input { name: "x" dtype: FP32 shape: [-1, 3, 2] }
output { name: "y" }
image { task: CLASSIFY color: GREY size { height: 3 width: 2 } filter: BOX }
node { name: "y" op { mean_dim { dim: 2 keep_dim: false } } }
"""


def write_pixel_models(repository: Path) -> Path:
    for name, manifest in {"means": MEANS_MANIFEST, "rows": ROWS_MANIFEST}.items():
        (repository / name).mkdir(parents=True)
        (repository / name / "model.pbtxt").write_text(manifest)
    return repository


def png_of(pixels: Any, stated: tuple[int, int] | None = None, xmp: bytes = b"") -> bytes:
    """For bytes [height, width, 3]. Its header may state another height and width."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        checked = kind + data
        return struct.pack(">I", len(data)) + checked + struct.pack(">I", zlib.crc32(checked))

    height, width = stated or pixels.shape[:2]
    rows = np.pad(np.uint8(pixels).reshape(len(pixels), -1), [(0, 0), (1, 0)])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    if xmp:
        header += chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp))
    data = chunk(b"IDAT", zlib.compress(rows.tobytes(), 1))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def data_url(file: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"
