"""What the kiln command tells people and scripts: JSON, suggestions, progress, plans and bench."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from kiln_testing.operating import held_up, tree
from kiln_testing.programs import (
    EXAMPLES,
    PATIENCE,
    assert_failed,
    kiln,
    succeeded,
)
from kiln_testing.protocol import ROOT, models_pb2
from kiln_testing.reference import assert_close, layer_norm, write_safetensors, write_shift_model
from kiln_testing.terminal import on_a_terminal

X = [[1, 2, 4, 8]]
# It has 40 positions and 3 tokens, and it needs its mask to keep something.
TOKENS = """
format: 1
record: "model.safetensors"
input { name: "input_ids" dtype: INT64 shape: [-1, -1] axes: ["batch", "length"] }
input { name: "attention_mask" dtype: INT32 shape: [-1, -1] axes: ["batch", "length"] }
output { name: "y" }
node { weights: "tokens" op { embedding {} } inputs { key: "x" value: "input_ids" } }
node { op { positional_encoding { max_sequence_size: 40 } } }
node {
  name: "y" op { mean_dim { dim: 1 keep_dim: false } }
  inputs { key: "mask_keep" value: "attention_mask" }
}
"""


def parsed(finished):
    return json.loads(succeeded(finished))


@pytest.fixture
def admin(operate, repository, tmp_path):
    write_safetensors(
        repository / "tokens/model.safetensors", {"tokens.weight": np.eye(3, 2, dtype=np.float32)}
    )
    (repository / "tokens/model.pbtxt").write_text(TOKENS)
    server = operate().server
    flags = ["--address", server.address, "--token-file", tmp_path / "admin.token"]

    def command(*arguments):
        return kiln(*flags, *arguments)

    command.server, command.flags = server, flags
    return command


def test_scripts_get_json(admin, tmp_path):
    answer = parsed(admin("infer", "shift", f"x={X}", "--json"))
    y = answer["outputs"]["y"]
    assert (answer["version"], answer["warnings"], y["dtype"], y["shape"]) == (
        1,
        [],
        "FP32",
        [1, 4],
    )
    assert_close(y["data"], layer_norm(X) + 1)

    np.save(tmp_path / "x.npy", np.float64(X) / 10)
    out = ["--out", tmp_path / 'a"b', "--json"]
    answer = parsed(admin("op", "quantize", f"x={tmp_path}/x.npy", *out))
    assert "rounded" in answer["warnings"][0]
    assert np.load(answer["outputs"]["result_max"]["file"]) == np.float32(0.8)
    assert parsed(admin("health", "--json")) == {"ready": True}
    exported = parsed(admin("export", "shift", tmp_path / "out", "--json"))
    assert sorted(file["name"] for file in exported["files"]) == sorted(tree(tmp_path / "out"))
    assert parsed(admin("unload", "shift", "--json")) == {"unloaded": "shift"}

    zoo = EXAMPLES / "zoo/1/model.mpk"
    report = parsed(kiln("quantize-batch-norm", zoo, tmp_path / "q.bpk", "--json"))
    assert report["op"].startswith("quantized_batch_norm {") and report["modules"][0]["error"] > 0


def test_json_values_take_the_type_of_tokens_and_masks(admin):
    values = ["input_ids=[[0, 1]]", "attention_mask=[[true, false]]", "--json"]
    assert_close(parsed(admin("infer", "tokens", *values))["outputs"]["y"]["data"], [[1, 1]])
    assert_failed(admin("infer", "tokens", "input_ids=[[0.5]]"), "INT64 holds whole numbers")
    rows = parsed(admin("op", "embedding", "x=[1, 0]", "weight=[[5], [7]]", "--json"))
    assert rows["outputs"]["y"]["data"] == [[7], [5]]


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        (["infer", "layernorm", "x=1"], "layer_norm"),
        (["models", "ZOO"], "zoo"),
        (["bench", "layer_nrom"], "layer_norm"),
        (["op", "layer_norm", "--weights", "zoo:layer_norms", "x=1"], "layer_norm"),
        (["op", "LayerNorm", "x=1"], "layer_norm"),
        (["modles"], "models"),
        (["inspect", EXAMPLES / "zoo/1/modle.mpk"], "model.mpk"),
        (["upload", "zoo", EXAMPLES / "zo0/1"], "zoo"),
        (["bench", "layer_norm", "--size", "bacth=2"], "batch"),
        (["infer", "resnet", "x=1"], None),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(server, arguments, meant):
    finished = server.kiln(*arguments)
    assert_failed(finished, f'(did you mean "{meant}"?)' if meant else "")
    assert ("did you mean" in finished.stderr) == bool(meant)


def test_load_suggests_a_folder_that_is_not_served_yet(admin, repository):
    write_shift_model(repository / "encoder", 1)
    assert_failed(admin("load", "encodr"), 'did you mean "encoder"?')


def test_models_shows_the_plan_the_precision_and_the_warnings():
    steps = [
        {
            "op": "conv2d",
            "nodes": "a, b",
            "notes": ["c", "d"],
            "implementation": "jit",
            "seconds": 3,
        },
        {"op": "softmax", "nodes": "out", "seconds": 1},
    ]

    def describe(request, context):
        return models_pb2.DescribeResponse(
            summary={"name": "m", "has_graph": request.model == "m"},
            warnings=["two\nlines"],
            precision="BF16",
            steps=steps if request.plan else [],
            timed_runs=2000,
        ).SerializeToString()

    method = grpc.unary_unary_rpc_method_handler(describe, models_pb2.DescribeRequest.FromString)
    service = grpc.method_handlers_generic_handler("kiln.v1.Models", {"Describe": method})
    server = grpc.server(ThreadPoolExecutor(1), [service])
    flags = ["--address", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "models"]
    server.start()
    try:
        plain, plan = (succeeded(kiln(*flags, "m", *more)) for more in ([], ["--plan"]))
        assert len(parsed(kiln(*flags, "m", "--plan", "--json"))["steps"]) == 2
        assert_failed(kiln(*flags, "record", "--plan"), "no manifest")
    finally:
        server.stop(0).wait()
    assert plain.endswith("\nprecision: BF16\nwarning: two\\x0alines\n") and "conv2d" not in plain
    assert (
        "TIME    OP       NODES  IMPLEMENTATION  NOTES\n"
        " 75.0%  conv2d   a, b   jit             c; d\n"
        " 25.0%  softmax  out    kiln\n\n"
        "2.000 ms a run, over 2000 runs\n"
    ) in plan


def test_a_long_upload_shows_its_progress(admin, tmp_path):
    folder = write_shift_model(tmp_path / "new", 2)
    (folder / "a").write_bytes(bytes(3 << 20))
    (folder / "z").write_bytes(bytes(1 << 20))
    with ExitStack() as hold:
        hold.enter_context(held_up(folder / "z"))
        with on_a_terminal(*admin.flags, "upload", "shift", folder) as (child, wait_for):
            wait_for(rb"uploading: 3.0 MiB of 4.0 MiB \(75%\)")
            hold.close()
            wait_for(rb"\r\x1b\[Kuploaded shift version 2")
            assert child.wait(PATIENCE) == 0
    assert admin("upload", "shift", folder).stderr == ""


def message_pack(value):
    if isinstance(value, dict):
        items = [message_pack(each) for pair in value.items() for each in pair]
        return bytes([0x80 + len(value)]) + b"".join(items)
    if isinstance(value, list):
        return b"\x91\xce" + value[0].to_bytes(4)
    if isinstance(value, str) and len(value) < 32:
        return bytes([0xA0 + len(value)]) + value.encode()
    mark, content = (b"\xc6", value) if isinstance(value, bytes) else (b"\xdb", value.encode())
    return mark + len(content).to_bytes(4) + content


def test_a_long_conversion_shows_its_progress(tmp_path, rng):
    """To write and zip 32 MiB as JSON takes many seconds, which the test does not wait out."""
    values = rng.random(8 << 20, np.float32)
    tensor = {"bytes": values.tobytes(), "shape": [values.size], "dtype": "F32"}
    metadata = json.loads((ROOT / "tests/data/burn/v0.21/zoo_full.json").read_text())["metadata"]
    record = {"metadata": metadata, "item": {"weight": {"id": "1", "param": tensor}}}
    (tmp_path / "in.mpk").write_bytes(message_pack(record))
    with on_a_terminal("convert", tmp_path / "in.mpk", tmp_path / "out.json.gz") as (_, wait_for):
        wait_for(rb"writing: [\d.]+ [KM]iB, \d+ s")


def test_bench_counts_what_the_server_answered(admin):
    report = parsed(admin("bench", "shift", "--seconds", 0.2, "--concurrency", "1,3", "--json"))
    assert report["inputs"] == {"x": {"dtype": "FP32", "shape": [1, 4]}}
    assert [each["concurrency"] for each in report["results"]] == [1, 3]
    for each in report["results"]:
        times = each["latency_ms"]
        assert 0 < times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
        assert each["failures"] == 0 and each["seconds"] >= 0.2
        assert each["requests_per_second"] == pytest.approx(
            each["requests"] / each["seconds"], 1e-3
        )
        # Half of the requests took at least the median, and the callers had only so much time.
        assert each["requests"] / 2 * times["p50"] <= each["concurrency"] * each["seconds"] * 1e3
    counted = sum(each["requests"] for each in report["results"])
    assert counted < admin.server.metric("kiln_requests_total", method="Infer", code="OK")


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ([], "[1, 32]"),
        (["--size", "batch=3", "--size", "length=7"], "[3, 7]"),
        (["--size", "input_ids=2,5"], "[2, 5]"),
        (["input_ids=[[0, 1, 2]]"], "[1, 3]"),
    ],
)
def test_bench_makes_up_tokens_that_the_model_takes(admin, flags, shape):
    printed = succeeded(admin("bench", "tokens", "--seconds", 0.01, *flags))
    assert f"tokens version 1 on input_ids INT64 {shape}, attention_mask INT32 {shape}\n" in printed
    assert "P99" in printed


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        (["zoo"], "FAILED_PRECONDITION"),
        (["layer_norm", "--size", "x=1,7"], "it was sent x FP32 [1, 7]"),
        (["layer_norm", "--size", "x=1000000,1000000"], "more than 1 GiB"),
        (["layer_norm", "--size", "batch=0"], "above 0"),
        (["layer_norm", "--size", "batch"], "AXIS=N"),
        (["layer_norm", "--size", "batch=1,2"], "one size"),
        (["layer_norm", "--seconds", "0"], "above 0"),
        (["layer_norm", "--concurrency", "1,0"], "--concurrency"),
    ],
)
def test_bench_says_what_it_cannot_measure(server, flags, part):
    assert_failed(server.kiln("bench", *flags), part)
