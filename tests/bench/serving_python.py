"""The Python client beside tritonclient: 384 KiB each way, to one model of one server.

Both run in this file's main(), in the environment that has tritonclient.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from harness import ROOT, Case, Figure, Times, normal, race, require_close, timed

SHAPE = (128, 768)


def cases() -> Iterator[Case]:
    yield Case("serving: the Python client at 384 KiB", measure)


def measure() -> Iterator[Figure]:
    from hosted import LayerNorm
    from servers import serve_kiln

    with LayerNorm(*SHAPE).repository() as models, serve_kiln(models) as server:
        command = [str(ROOT / ".deps/clients/bin/python"), __file__, f"127.0.0.1:{server.port}"]
        times = Times(json.loads(subprocess.check_output(command)))
    yield times.speedup("tritonclient", at_least=1, of="infer")
    yield times.speedup("tritonclient", at_least=1, of="layer_norm")
    yield times.speedup("tritonclient.aio", at_least=1, of="async infer")


def main(address: str) -> None:
    import tritonclient.grpc as triton
    import tritonclient.grpc.aio as triton_aio
    from kiln_testing.sdk import kiln_client

    x = normal(*SHAPE)
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    ours, ours_async = kiln_client.Client(address), kiln_client.AsyncClient(address)
    theirs = triton.InferenceServerClient(address)
    theirs_async = triton_aio.InferenceServerClient(address)
    # Made once, which is the faster way to use it.
    given = triton.InferInput("x", SHAPE, "FP32")

    async def infer_with_theirs() -> Any:
        return (await theirs_async.infer("norm", [given.set_data_from_numpy(x)])).as_numpy("y")

    async def infer_with_ours() -> Any:
        return (await ours_async.infer("norm", x=x))["y"]

    calls: dict[str, Callable[[], Any]] = {
        "infer": lambda: ours.infer("norm", x=x)["y"],
        "layer_norm": lambda: ours.layer_norm(x, weights="norm:norm"),
        "tritonclient": lambda: theirs.infer("norm", [given.set_data_from_numpy(x)]).as_numpy("y"),
        "async infer": lambda: loop.run_until_complete(infer_with_ours()),
        "tritonclient.aio": lambda: loop.run_until_complete(infer_with_theirs()),
    }
    for name, call in calls.items():
        require_close(name, call(), calls["infer"]())
    print(json.dumps(race({name: timed(call) for name, call in calls.items()}, 15, 0.05)))
    loop.run_until_complete(ours_async.close())
    loop.run_until_complete(theirs_async.close())


if __name__ == "__main__":
    main(sys.argv[1])
