"""Servers of MiniLM's embeddings, and callers of their OpenAI route."""

import base64
import http.client
import json
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
from harness import ROOT, Array
from kiln_testing.models import hub
from servers import Server, serve

Embedder = Callable[[Sequence[str]], Array]


@dataclass(frozen=True)
class Endpoint:
    """One model of a server on loopback."""

    port: int
    path: str
    model: str

    @contextmanager
    def connect(self) -> Iterator[Embedder]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:

            def embed(texts: Sequence[str]) -> Array:
                # OpenAI's client asks for base64 too.
                body = json.dumps(
                    {"model": self.model, "input": texts, "encoding_format": "base64"}
                )
                headers = {"Content-Type": "application/json"}
                connection.request("POST", self.path, body.encode(), headers)
                reply = connection.getresponse()
                if reply.status != 200:
                    raise RuntimeError(f"{self} answered {reply.status}: {reply.read()!r}")
                rows = [base64.b64decode(row["embedding"]) for row in json.load(reply)["data"]]
                return np.stack([np.frombuffer(row, "<f4") for row in rows])

            yield embed

    def embed(self, texts: Sequence[str]) -> Array:
        """In one request."""
        with self.connect() as embed:
            return embed(texts)

    def embed_singly(self, texts: Sequence[str], callers: int) -> Array:
        """A request for each text. Each caller has a connection, and one request in flight."""

        def call(share: Array) -> list[Array]:
            with self.connect() as embed:
                return [embed([texts[index]])[0] for index in share]

        with ThreadPoolExecutor(callers) as pool:
            shares = np.array_split(np.arange(len(texts)), callers)
            return np.concatenate(list(pool.map(call, shares)))


def queries(count: int) -> list[str]:
    """The starts of different sentences. They have 14 tokens on average."""
    return [" ".join(sentence.split()[:9]) for sentence in hub.sentences()[:count]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def kiln(*flags: object, under: Sequence[object] = ()) -> Iterator[tuple[Server, Endpoint]]:
    port = free_port()
    command = [ROOT / "build/release/bin/kiln-server", "--model-id", hub.MINILM, *flags]
    command += ["--address", "127.0.0.1:0", "--metrics-address", "127.0.0.1:0"]
    with serve(*under, *command, "--http-address", f"127.0.0.1:{port}") as server:
        yield server, Endpoint(port, "/v1/embeddings", hub.MINILM)
