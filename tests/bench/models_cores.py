"""What a request gains from an idle second core, and what that costs a loaded server.

Each case compares two servers of `--threads 2`: one with the default, and one with
`--threads-per-request 1`. Their replies must have the same bytes.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import grpc
import subjects
from harness import Case, Figure, Skipped, duration, race, timed
from kiln_testing.models import hub
from kiln_testing.protocol import infer_request, text_pb2
from servers import Callers, load, serve_kiln

INFER = "/kiln.v1.Inference/Infer"
EMBED = "/kiln.v1.Text/Embed"
WAYS = {"Kiln": (), "one thread": ("--threads-per-request", 1)}
ROUNDS = 5
# In each order. One round's ratio is off by several percent.
LOAD_ROUNDS = 8

# Makes the folder a model's. Returns a method, and a request for the model "model".
Work = Callable[[Path], tuple[str, bytes]]


def tensors(make: Callable[[], subjects.Subject], folder: Path) -> tuple[str, bytes]:
    subject = make()
    subject.place(folder)
    return INFER, infer_request("model", subject.inputs).SerializeToString()


def long_text() -> subjects.Subject:
    text = " ".join(hub.sentences()[:60])
    return subjects.minilm(inputs=lambda: dict(hub.tokenize(hub.MINILM, [text], 256)))


def texts(count: int, folder: Path) -> tuple[str, bytes]:
    folder.symlink_to(hub.download(hub.MINILM))
    request = text_pb2.EmbedRequest(model="model", texts=hub.sentences()[:count])
    return EMBED, request.SerializeToString()


def compare(work: Work, at_least: float | None, crowds: tuple[int, ...]) -> Iterator[Figure]:
    if len(os.sched_getaffinity(0)) < 2:
        raise Skipped("it needs two CPUs")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        method, request = work(Path(folder, "model"))
        # Which requests share a batch depends on timing, and may change a reply's last bits.
        flags = ("--threads", 2, "--max-batch-size", 1)
        servers = {
            name: stack.enter_context(serve_kiln(Path(folder), *flags, *more))
            for name, more in WAYS.items()
        }
        calls = {}
        for name, server in servers.items():
            channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{server.port}"))
            calls[name] = partial(channel.unary_unary(method), request)
        if len({call() for call in calls.values()}) != 1:
            raise AssertionError("the reply depends on the number of threads")
        times = race({name: timed(call) for name, call in calls.items()}, ROUNDS, 0.15)
        yield times.speedup("one thread", at_least)

        for crowd in crowds:
            with ExitStack() as callers:
                loads = [
                    callers.enter_context(load(server, request, Callers(method, crowd)))
                    for server in servers.values()
                ]
                # They take turns to go first, so that a drift in speed favours neither.
                rounds = [
                    [each.run(duration(0.5)) for each in loads[::order]][::order]
                    for order in (1, -1) * LOAD_ROUNDS
                ]
            rates = [[each.requests / each.seconds for each in pair] for pair in rounds]
            yield Figure(
                f"throughput, {crowd} callers",
                median(shared / alone for shared, alone in rates),
                at_least=1,
                detail="{:.1f} and {:.1f} a second".format(*map(median, zip(*rates, strict=True))),
            )


def cases() -> Iterator[Case]:
    def case(name: str, work: Work, at_least: float | None, *crowds: int) -> Case:
        return Case(f"two cores: {name}", partial(compare, work, at_least, crowds))

    yield case("MiniLM, 256 tokens", partial(tensors, long_text), 1.7, 2, 8)
    yield case("ResNet-50", partial(tensors, subjects.resnet50), 1.7, 2)
    yield case("32 texts", partial(texts, 32), 1.7)
    yield case("one text", partial(texts, 1), None, 2, 8)
