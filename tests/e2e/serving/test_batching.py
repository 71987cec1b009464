"""Requests that wait together run together, and the metrics and statistics say so."""

import numpy as np
import pytest
from kiln_testing.callers import await_idle, worker_held
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import (
    infer_request,
    open_inference_pb2,
    open_inference_pb2_grpc,
    outputs_of,
    refused,
)
from kiln_testing.reference import assert_close, layer_norm, write_safetensors

MANIFEST = """\
format: 1
record: "model.safetensors"
input { name: "ids" dtype: INT64 shape: [-1, -1] axes: ["batch", "length"] }
input { name: "mask" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
node { weights: "table" op { embedding {} } inputs { key: "x" value: "ids" } }
node { op { mean_dim { dim: 1 keep_dim: false } } inputs { key: "mask_keep" value: "mask" } }
node { op { layer_norm {} } }
"""
TABLE = np.random.default_rng(1).standard_normal((20, 8), np.float32)


def write_model(folder, manifest=MANIFEST):
    write_safetensors(folder / "model.safetensors", {"table.weight": TABLE})
    (folder / "model.pbtxt").write_text(manifest)


def run_together(server, sentences):
    calls = []
    with worker_held(server):
        for ids in sentences:
            inputs = {"ids": np.int64([ids]), "mask": np.ones((1, len(ids)), bool)}
            calls.append(server.inference.Infer.future(infer_request("m", inputs), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    return calls


def check(call, ids):
    assert_close(outputs_of(call.result())["y"], layer_norm(TABLE[ids].mean(0, keepdims=True)))


@pytest.fixture
def one_worker(serve, tmp_path):
    write_model(tmp_path / "m")
    return lambda *flags: serve("--models", tmp_path, "--threads", 1, *flags)


@pytest.mark.parametrize(("size", "runs"), [(32, 1), (4, 2), (1, 6)])
def test_waiting_requests_share_runs(one_worker, rng, size, runs):
    server = one_worker("--max-batch-size", size, "--max-batch-time", "1m")
    sentences = [rng.integers(0, 20, length) for length in (5, 7, 4, 6, 7, 5)]
    for call, ids in zip(run_together(server, sentences), sentences, strict=True):
        check(call, ids)
    assert server.metric("kiln_batch_size_count", model="m") == runs
    assert server.metric("kiln_batch_size_sum", model="m") == 6
    assert server.metric("kiln_compute_duration_seconds_count", model="m") == 6
    stub = open_inference_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    (told,) = stub.ModelStatistics(open_inference_pb2.ModelStatisticsRequest(name="m")).model_stats
    assert (told.inference_count, told.execution_count) == (6, runs)
    await_idle(server)


def test_a_token_out_of_range_fails_alone(one_worker):
    server = one_worker()
    good, bad, last = run_together(server, [[1, 2], [3, 20], [4, 5, 6]])
    check(good, [1, 2])
    check(last, [4, 5, 6])
    with refused("INVALID_ARGUMENT", "20"):
        bad.result()
    assert server.metric("kiln_requests_total", model="m", code="OK") == 2


WORDS_OF_LETTERS = """\
format: 1
input { name: "x" dtype: FP32 shape: [-1, -1, 2, 3] axes: ["batch", "length", "", ""] }
input { name: "letters" dtype: BOOL shape: [-1, -1, 2] axes: ["batch", "length", ""] }
input { name: "words" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
node { op { max_dim { dim: 2 keep_dim: false } } inputs { key: "mask_keep" value: "letters" } }
node { op { attention { n_heads: 1 causal: true } } }
node { op { mean_dim { dim: 1 } } inputs { key: "mask_keep" value: "words" } }
"""


def test_added_padding_that_is_not_finite_spoils_no_answer(one_worker, tmp_path, rng):
    write_model(tmp_path / "words", WORDS_OF_LETTERS)
    server = one_worker("--max-batch-time", "1m")
    requests = [
        {
            "x": rng.standard_normal((1, length, 2, 3), np.float32),
            "letters": np.ones((1, length, 2), bool),
            "words": np.ones((1, length), bool),
        }
        for length in (2, 3)
    ]
    with worker_held(server):
        calls = [server.inference.Infer.future(infer_request("words", each)) for each in requests]
        eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for call, inputs in zip(calls, requests, strict=True):
        assert_close(outputs_of(call.result(PATIENCE))["y"], server.infer("words", inputs)["y"])
    # One run of the two together, and one of each alone.
    assert server.metric("kiln_batch_size_count", model="words") == 3


def test_a_model_that_mixes_its_rows_says_why_it_is_not_batched(serve, tmp_path):
    write_model(tmp_path / "m", MANIFEST.replace("layer_norm {}", "softmax { dim: 0 }"))
    server = serve("--models", tmp_path)
    server.wait_for_log("never batched.*softmax")
