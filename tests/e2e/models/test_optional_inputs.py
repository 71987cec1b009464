"""Inputs that a caller may leave out, send in vain, or send as INT32."""

import numpy as np
import pytest
from kiln_testing.callers import worker_held
from kiln_testing.cases import MODELS, read_case
from kiln_testing.programs import BIN, PATIENCE, eventually, run
from kiln_testing.protocol import infer_request, outputs_of, refused, tensor_pb2
from kiln_testing.reference import assert_close, write_safetensors

# y = a + b + c.
SUM = """
format: 1
input { name: "a" dtype: INT64 shape: [-1, 2] axes: ["batch", ""] }
input { name: "b" dtype: INT64 shape: [-1, 2] axes: ["batch", ""] fallback { like: "a" } }
input {
  name: "c" dtype: INT64 shape: [-1, 2] axes: ["batch", ""]
  fallback { like: "a" zeros: true }
}
ignored_input: "d"
output { name: "y" }
node { inputs { key: "other" value: "b" } op { add {} } }
node { inputs { key: "other" value: "c" } op { add {} } }
"""
A = np.int32([[-(2**31), 2**31 - 1], [-1, 5]])
WIDE = A.astype(np.int64)


def write_sum(folder, manifest=SUM):
    folder.mkdir()
    (folder / "model.pbtxt").write_text(manifest)
    return folder


def check(folder):
    checked = run(BIN / "kiln-server", "--check", "--models", folder)
    return checked.returncode, checked.stdout + checked.stderr


def test_requests_that_send_different_inputs_share_a_batch(serve, tmp_path):
    server = serve(
        "--models", write_sum(tmp_path / "sum"), "--threads", 1, "--max-batch-time", "1m"
    )
    cases = [
        ({"a": A}, 2 * WIDE),
        ({"d": np.float32(1), "c": A, "a": WIDE}, 3 * WIDE),
        ({"a": A, "b": WIDE * 0}, WIDE),
    ]
    calls = []
    with worker_held(server):
        for inputs, _ in cases:
            calls.append(server.inference.Infer.future(infer_request("sum", inputs), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for call, (_, expected) in zip(calls, cases, strict=True):
        np.testing.assert_array_equal(outputs_of(call.result())["y"], expected, strict=True)
    assert server.metric("kiln_batch_size_count", model="sum") == 1


def test_inputs_of_any_size_are_completed_and_wrong_ones_are_refused(serve, tmp_path, rng):
    server = serve("--models", write_sum(tmp_path / "sum"))
    for rows in (0, 50_001):
        a = rng.integers(-99, 99, (rows, 2), np.int32)
        np.testing.assert_array_equal(server.infer("sum", {"a": a})["y"], 2 * a)
    short = tensor_pb2.Tensor(dtype="INT32", shape=[1, 2], data=bytes(7))
    for inputs, message in [
        ({"b": A}, 'input "a" is missing'),
        ({"a": A, "e": A}, 'unknown input "e"'),
        ({"a": A.astype(np.int16)}, 'input "a" must be INT64'),
        ({"a": short}, "INT32 [1, 2] takes 8 bytes, but its data has 7"),
    ]:
        with refused("INVALID_ARGUMENT", message):
            server.infer("sum", inputs)


def test_an_example_is_completed_as_a_request_is(tmp_path):
    folder = write_sum(tmp_path / "sum", SUM + 'example: "example.safetensors"')
    for factor, code in ((2, 0), (3, 1)):
        write_safetensors(folder / "example.safetensors", {"a": A, "d": A, "y": factor * WIDE})
        assert check(folder)[0] == code


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('like: "a" }', 'like: "z" }', "must be an input that has no fallback"),
        ('like: "a" }', 'like: "c" }', "must be an input that has no fallback"),
        ('"b" dtype: INT64', '"b" dtype: INT32', "must have its type and shape"),
        ('ignored_input: "d"', 'ignored_input: "b"', 'ignored_input "b"'),
    ],
)
def test_a_fallback_that_cannot_work_fails_the_load(tmp_path, old, new, named):
    code, printed = check(write_sum(tmp_path / "sum", SUM.replace(old, new)))
    assert code == 1
    assert named in printed


def test_an_encoder_takes_token_types_or_none(serve):
    server = serve("--models", MODELS / "hub")
    for name in ("distilbert_classifier", "roberta_classifier"):
        inputs, expected = read_case(MODELS / "hub" / name)
        inputs["token_type_ids"] = inputs["attention_mask"]
        assert_close(server.infer(name, inputs)["logits"], expected["logits"], 1e-4)
    inputs, _ = read_case(MODELS / "hub/bert_classifier")
    zeros = 0 * inputs.pop("token_type_ids")
    narrow = {name: array.astype(np.int32) for name, array in inputs.items()}
    np.testing.assert_array_equal(
        server.infer("bert_classifier", narrow)["logits"],
        server.infer("bert_classifier", inputs | {"token_type_ids": zeros})["logits"],
    )
