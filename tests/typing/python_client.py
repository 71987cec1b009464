"""What a user's type checker makes of the Python client. ./dev lint checks this; nothing runs it.

A line that must be refused is marked as ignored, and strict mypy fails on a needless mark.
"""

from concurrent.futures import Future
from pathlib import Path
from typing import assert_type

import kiln_client as kc
import numpy as np


def blocking(client: kc.Client, x: kc.Array) -> kc.Array:
    y = client.layer_norm(x, weights="model:norm", epsilon=1e-6, gamma=[1.0, 2.0], timeout=1)
    client.conv2d(x, weight=x, bias=x, stride=2, fusion={"after": {"kind": "RELU"}})
    client.attention(x, n_heads=2, rotary={"theta": 1e6}, relative={"buckets": "T5"}, starts=[0])
    client.gate(x, activation={"kind": "SILU"})
    client.quantize(x)["result_min"].item()
    assert_type(client.infer("model", x=x), kc.Result)
    assert_type(client.infer("model", {"x": x, "mask": [1, 0]})["y"], kc.Array)
    assert_type(client.upload("model", Path("folder")).version, int)
    with client.stream() as stream:
        assert_type(stream.infer("model", x), Future[kc.Result])
    with client.train("model", parameters="*.norm.*") as run:
        stepped = run.step_norm("layer_norm", "norm", x, target=x, learning_rate=0.1)
        assert_type(stepped.loss, float | None)
    try:
        kc.Client(retry_overload=False).relu(x)
    except kc.ResourceExhaustedError as error:
        assert_type(error.retry_after, float | None)

    client.layer_norm(x, epsilon="small")  # type: ignore[arg-type]
    client.layer_norm(x, prop_kind="SIDEWAYS")  # type: ignore[arg-type]
    client.attention(x, rotary={"theta": "large"})  # type: ignore[arg-type]
    client.layernorm(x)  # type: ignore[attr-defined]
    client.load("model", pin=1.5)  # type: ignore[arg-type]
    return np.abs(y).reshape(y.shape)


def texts(client: kc.Client, lines: list[str]) -> None:
    vectors = client.embed("model", lines, dimensions=64, prompt_name="query", timeout=1)
    assert_type(vectors, kc.Embeddings)
    assert_type(vectors.truncated, tuple[int, ...])
    client.layer_norm(vectors @ vectors.T, traceparent="00-")
    assert_type(client.rerank("model", "query", lines, top_k=3)[0].index, int)
    assert_type(client.classify("model", "one", top_k=1)[0], kc.Label)
    assert_type(client.classify("model", lines, pairs=lines)[0], list[kc.Label])
    assert_type(client.tag("model", "one", aggregation="first")[0], kc.Entity)
    assert_type(client.answer("model", "why?", lines)[0][0], kc.Answer)
    assert_type(client.tokenize("model", "one").tokens, int)
    assert_type(client.embed_sparse("model", "one"), kc.SparseEmbedding)
    assert_type(client.embed_sparse("model", lines)[0], kc.SparseVector)
    assert_type(client.embed_tokens("model", "one"), kc.Embeddings)
    assert_type(client.embed_tokens("model", lines, max_tokens=8)[0], kc.Array)

    client.embed("model", b"bytes")  # type: ignore[arg-type]
    client.embed("model", lines, top_k=1)  # type: ignore[call-arg]
    client.tag("model", lines, aggregation="most")  # type: ignore[call-overload]


def images(client: kc.Client, photo: Path, names: list[str]) -> None:
    assert_type(client.embed_images("model", [photo, b"", "a.jpg"], normalize=True), kc.Embeddings)
    assert_type(client.classify_images("model", photo, top_k=1)[0], kc.Label)
    assert_type(client.classify_images("model", "a.jpg")[0], kc.Label)
    assert_type(client.classify_images("model", photo.read_bytes())[0], kc.Label)
    assert_type(client.classify_images("model", photo.open("rb"))[0], kc.Label)
    assert_type(client.classify_images("model", names)[0], list[kc.Label])
    assert_type(client.classify_images("model", photo.glob("*"))[0], list[kc.Label])
    description = client.describe("model")
    assert_type(description.image, kc.ImageModel | None)
    assert_type(description.other_signatures[0].inputs["x"], kc.TensorInfo)

    client.embed("model", photo)  # type: ignore[arg-type]
    client.embed_images("model", 1)  # type: ignore[arg-type]
    client.embed_images("model", photo, prompt="")  # type: ignore[call-arg]


async def awaited(client: kc.AsyncClient, x: kc.Array) -> kc.Array:
    assert_type(await client.infer("model", x=x), kc.Result)
    assert_type(await client.embed("model", "one"), kc.Embeddings)
    assert_type(await client.classify("model", "one"), kc.Results[kc.Label])
    assert_type(await client.tag("model", ["one"]), kc.Results[list[kc.Entity]])
    assert_type(await client.classify_images("model", b""), kc.Results[kc.Label])
    assert_type(await client.embed_sparse("model", ["one"]), kc.Results[kc.SparseVector])
    assert_type(await client.describe("model", plan=True), kc.Description)
    async with await client.train("model") as run:
        assert_type(await run.publish(keep=3), kc.Published)
    await client.describe("model", version="1")  # type: ignore[arg-type]
    async with client.stream() as stream:
        return await stream.relu(await client.layer_norm(x))
