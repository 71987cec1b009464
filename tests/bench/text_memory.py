"""MiniLM by its name, from text to vectors over HTTP.

The peer is a bare loop of `tokenizers` and ONNX Runtime in this process, on texts sorted by length.
No server that is built on those two can beat it.
"""

import base64
import http.client
import json
import socket
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
from confined import memory_limit
from harness import MIB, ROOT, Array, Case, Figure, race, require_close, resident_bytes, timed
from kiln_testing.models import exports, hub
from servers import Server, serve

STARTS = 9
LIMIT = 256

Embedder = Callable[[Sequence[str]], Array]


@contextmanager
def kiln(*flags: object, under: Sequence[object] = ()) -> Iterator[tuple[Server, Embedder]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [ROOT / "build/release/bin/kiln-server", "--model-id", hub.MINILM, *flags]
    command += ["--address", "127.0.0.1:0", "--metrics-address", "127.0.0.1:0"]
    with (
        serve(*under, *command, "--http-address", address) as server,
        closing(http.client.HTTPConnection(address)) as connection,
    ):

        def embed(texts: Sequence[str]) -> Array:
            body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
            connection.request("POST", "/v1/embeddings", body)
            rows = json.load(connection.getresponse())["data"]
            return np.stack([np.frombuffer(base64.b64decode(r["embedding"]), "<f4") for r in rows])

        yield server, embed


def bare_loop(batch: int) -> Embedder:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub.download(hub.MINILM) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(LIMIT)
    session = exports.session(exports.minilm() / "fused.onnx")

    def embed(texts: Sequence[str]) -> Array:
        tokens = [tokenizer.encode(text).ids for text in texts]
        order = np.argsort([len(ids) for ids in tokens])
        vectors = np.empty((len(texts), 384), np.float32)
        for rows in np.split(order, range(batch, len(order), batch)):
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            vectors[rows] = session.run(None, inputs)[0]
        return vectors

    return embed


def speed(texts: list[str], batches: Sequence[int], target: float | None) -> Iterator[Figure]:
    loops = {f"batches of {batch}": bare_loop(batch) for batch in batches}
    with (
        kiln("--threads", 1) as (_, in_fp32),
        kiln("--threads", 1, "--precision", "int8") as (_, in_int8),
    ):
        exact = in_fp32(texts)
        for name, loop in loops.items():
            require_close(name, loop(texts), exact, 1e-4)
        contenders = {"Kiln": in_fp32, "Kiln in int8": in_int8} | loops
        rounds = 15 if len(texts) == 1 else 1
        times = race({name: timed(partial(f, texts)) for name, f in contenders.items()}, rounds)
    times["the bare loop"] = min(times[name] for name in loops)
    yield times.speedup("the bare loop", target)
    yield times.speedup("the bare loop", of="Kiln in int8")


def start() -> Iterator[Figure]:
    seconds, resident = [], []
    # The first start may download.
    for _ in range(STARTS + 1):
        with kiln() as (server, _):
            seconds.append(server.seconds_to_ready)
            resident.append(resident_bytes(server.pid))
    yield Figure("start to ready", statistics.median(seconds[1:]) * 1e3, "ms", at_most=500)
    yield Figure("resident memory", statistics.median(resident[1:]) / MIB, "MiB", at_most=150)


def small_pod() -> Iterator[Figure]:
    sentences = hub.sentences()[:500]
    long = [" ".join(sentences) * 200, "窑" * 1_000_000, *(s * 20 for s in sentences[:30])]
    texts = long + [sentences[i % len(sentences)][: i % 80] + "." for i in range(2048 - len(long))]
    with memory_limit(512 * MIB) as (under, flags, how), kiln(*flags, under=under) as served:
        server, embed = served
        vectors = embed(texts)
        for i in range(0, len(texts), 97):
            require_close("the text alone", embed([texts[i]])[0], vectors[i])
        peak = server.peak_resident_bytes()
    yield Figure("peak memory", peak / MIB, "MiB", at_most=512, detail=how)


def cases() -> Iterator[Case]:
    yield Case("text: start on a cached MiniLM", start)
    yield Case("text: 2,048 texts in one request", small_pod)
    yield Case(
        "text: one query",
        partial(speed, ["How hot does a kiln get when it fires clay?"], [1], None),
    )
    yield Case("text: 128 sentences", lambda: speed(hub.sentences()[:128], [1, 4, 16], 1.05))
