"""Short runs of the trials of `./dev bench serving`."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kiln_testing.callers import Feed, await_idle, crowd, slow_request, write_slow_model
from kiln_testing.operating import MIB, X, checked_version, files_of, memory
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import execute_request, infer_request, inference_pb2, refused
from kiln_testing.reference import write_shift_model

REQUEST = infer_request("shift", {"x": X})


def test_reloads_under_16_callers_fail_no_request(operate, repository, tmp_path):
    admin = operate()

    def call(stub):
        return checked_version(stub.Infer(REQUEST, timeout=PATIENCE))

    served = {1}
    with crowd(admin.server, 16, call) as outcomes:
        eventually(lambda: outcomes[1])
        for version in range(2, 26):
            folder = write_shift_model(tmp_path / f"{version}", version)
            if version % 4 == 0:
                (folder / "model.safetensors").write_bytes(b"corrupt")
                shutil.move(folder, repository / "shift")
                with refused("INVALID_ARGUMENT", f"version {version} did not load"):
                    admin.load()
                continue
            if version % 4 == 1:
                admin.upload("shift", files_of(folder))
            else:
                shutil.move(folder, repository / "shift")
                admin.load()
            served.add(version)
            eventually(lambda version=version: outcomes[version])
    assert set(outcomes) == served


def test_sigterm_under_load_loses_no_accepted_request(operate):
    server = operate("--log-requests", "all").server
    streamed = []

    def stream(stub):
        feed = Feed(*[inference_pb2.StreamRequest(infer=REQUEST)] * 8)
        feed.close()
        for reply in stub.Stream(feed, timeout=PATIENCE):
            streamed.append(checked_version(reply.infer))

    with (
        crowd(server, 12, lambda stub: checked_version(stub.Infer(REQUEST))) as calls,
        crowd(server, 4, stream) as streams,
    ):
        eventually(lambda: calls[1] > 300 and len(streamed) > 100)
        server.process.terminate()
        assert server.wait() == 0
    assert set(calls) <= {1, "UNAVAILABLE"}
    assert set(streams) <= {None, "UNAVAILABLE"}
    ran = re.findall(r'method="(\w+)" model="shift" code="(\w+)"', server.log)
    assert sorted(ran) == [("Infer", "OK")] * calls[1] + [("Stream", "OK")] * len(streamed)


def test_past_capacity_the_excess_is_refused_and_the_rest_answered(operate, repository):
    write_slow_model(repository / "slow", nodes=2)
    admin = operate("--threads", 1, "--max-admitted-requests", 4)
    request = slow_request()
    with crowd(admin.server, 30, lambda stub: stub.Infer(request).version) as outcomes:
        eventually(lambda: outcomes[1] > 30 and outcomes["RESOURCE_EXHAUSTED"] > 300)
        assert admin.server.health() == "SERVING"
    assert set(outcomes) == {1, "RESOURCE_EXHAUSTED"}
    # None of the worker's time went on a request that was then refused.
    assert admin.server.metric("kiln_compute_duration_seconds_count") == outcomes[1]
    await_idle(admin.server)


def test_a_flood_of_large_requests_stays_within_the_memory(serve):
    server = serve("--threads", 1, "--max-memory-bytes", "512MiB")
    request = execute_request("layer_norm {}", {"x": np.ones((4096, 1024), np.float32)})
    body = request.SerializeToString()

    def flood(_):
        with server.open_channel() as channel:
            execute = channel.unary_unary("/kiln.v1.Inference/Execute")
            return {execute.future(body, timeout=PATIENCE).code().name for _ in range(2)}

    with ThreadPoolExecutor(24) as pool:
        codes = set().union(*pool.map(flood, range(24)))
    assert codes - {"RESOURCE_EXHAUSTED"} == {"OK"}
    assert memory(server, "VmHWM") < 300 * MIB
    await_idle(server)
