"""A camera's JPEG made into ViT's input, beside Pillow with transformers' processor.

Kiln's graph only flattens the pixels. Its time is that of a call from Python, which sends the file
and gets the pixels back. The peers make no call.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
from harness import Array, Case, Figure, race, require_close, timed
from kiln_testing.models import hub
from kiln_testing.protocol import image_pb2, text_pb2
from servers import serve_kiln

MANIFEST = """
format: 1
input { name: "pixel_values" dtype: FP32 shape: [-1, 3, 224, 224] axes: ["batch", "", "", ""] }
output { name: "pixels" }
node { op { flatten {} } }
image { task: EMBED size { height: 224 width: 224 } filter: BILINEAR mean: 0.5 std: 0.5 }
"""


def camera_jpeg() -> bytes:
    """scikit-learn's sample, enlarged. A sensor's noise gives it a real photo's size."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    smooth = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((4000, 3000)))
    noise = np.random.default_rng(0).integers(-8, 9, (3000, 4000, 1), np.int16)
    file = io.BytesIO()
    Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def compare() -> Iterator[Figure]:
    from PIL import Image
    from transformers import ViTImageProcessorPil
    from transformers.image_utils import load_image

    jpeg, processor = camera_jpeg(), ViTImageProcessorPil.from_pretrained(hub.download(hub.VIT))

    def transformers() -> Array:
        return np.asarray(processor(load_image(Image.open(io.BytesIO(jpeg))))["pixel_values"][0])

    def pillow() -> Array:
        small = Image.open(io.BytesIO(jpeg)).resize((224, 224), Image.Resampling.BILINEAR)
        return np.asarray(small, np.float32).transpose(2, 0, 1) / 127.5 - 1

    peers = {"transformers": transformers, "Pillow alone": pillow}
    request = image_pb2.EmbedImagesRequest(images=[jpeg]).SerializeToString()
    with TemporaryDirectory() as folder:
        Path(folder, "model").mkdir()
        Path(folder, "model/model.pbtxt").write_text(MANIFEST)
        with (
            serve_kiln(Path(folder), "--threads", 1) as server,
            grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel,
        ):
            embed = channel.unary_unary("/kiln.v1.Image/Embed")
            pixels = np.array(
                text_pb2.EmbedResponse.FromString(embed(request)).embeddings[0].values
            )
            for peer, call in peers.items():
                require_close(peer, call().ravel(), pixels)
            calls = {"Kiln": lambda: embed(request), **peers}
            times = race({name: timed(call) for name, call in calls.items()}, seconds=0)
    yield Figure("the file", len(jpeg) / 1e6, "MB")
    yield times.speedup("transformers", at_least=1)
    yield times.speedup("Pillow alone")


def cases() -> Iterator[Case]:
    yield Case("a photo of 12 megapixels", compare)
