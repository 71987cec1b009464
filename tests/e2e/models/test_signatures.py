"""Parts of a graph that run alone, and what a load checks of the tasks that run them."""

import json
import shutil

import numpy as np
from kiln_testing.callers import worker_held
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.folders import describe
from kiln_testing.image_cases import IMAGE_MODELS
from kiln_testing.operating import files_of
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.protocol import infer_request, models_pb2, outputs_of, refused
from kiln_testing.reference import write_safetensors

# left = relu(a), right = 2 * b, and sum = left + right.
TOWERS = """
format: 1
input { name: "a" dtype: FP32 shape: [-1, 2] axes: ["batch", ""] }
input { name: "b" dtype: FP32 shape: [-1, 2] axes: ["batch", ""] }
ignored_input: "c"
output { name: "left" } output { name: "right" } output { name: "sum" }
node { name: "left" op { relu {} } }
node { name: "right" inputs { key: "x" value: "b" } op { mul { scalar: 2 } } }
node { name: "sum" inputs { key: "other" value: "left" } op { add {} } }
signature { output: "left" }
signature { output: "right" }
"""
A = np.float32([[-1, 2], [3, -4]])
B = np.float32([[5, 6], [7, 8]])
LEFT, RIGHT = np.maximum(A, 0), 2 * B

# One input and one output, as a Burn model has. The logits are each channel's mean.
PHOTOS = """
format: 1
input { name: "x" dtype: FP32 shape: [-1, 3, 8, 6] axes: ["batch", "", "", ""] }
output { name: "y" }
node { op { mean_dim { dim: 2 keep_dim: false } } }
node { name: "y" op { mean_dim { dim: 2 keep_dim: false } } }
image { task: CLASSIFY size { height: 8 width: 6 } filter: BOX labels: ["r", "g", "b"] }
"""

WORDS = """
format: 1
record: "table.safetensors"
input { name: "photo" dtype: FP32 shape: [-1, 2] }
input { name: "input_ids" dtype: INT64 shape: [-1, -1] axes: ["batch", "length"] }
input { name: "attention_mask" dtype: INT64 shape: [-1, -1] axes: ["batch", "length"] }
output { name: "photo" } output { name: "last_hidden_state" } output { name: "sparse_embedding" }
node { name: "ids" weights: "table" inputs { key: "x" value: "input_ids" } op { embedding {} } }
node {
  name: "last_hidden_state" inputs { key: "mask_keep" value: "attention_mask" }
  op { attention { n_heads: 1 } }
}
node {
  name: "sparse_embedding" inputs { key: "mask_keep" value: "attention_mask" }
  op { max_dim { dim: 1 keep_dim: false } }
}
signature { output: "photo" }
signature { output: "sparse_embedding" }
signature { output: "last_hidden_state" }
text { task: EMBED_SPARSE other_tasks: EMBED_TOKENS max_tokens: 16 }
"""


def write(folder, manifest):
    folder.mkdir(parents=True)
    (folder / "model.pbtxt").write_text(manifest)
    return folder


def changed(manifest, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in manifest
        manifest = manifest.replace(old, new)
    return manifest


def errors_of(server):
    listed = server.models.List(models_pb2.ListRequest(), timeout=PATIENCE)
    return {model.name: model.error for model in listed.models}


def assert_errors(server, expected):
    errors = errors_of(server)
    for name, part in expected.items():
        assert part in errors[name] if part else not errors[name], (name, errors[name])


def assert_outputs(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_a_request_chooses_by_its_inputs_and_outputs(serve, tmp_path):
    server = serve("--models", write(tmp_path / "towers", TOWERS), "--http-address", "127.0.0.1:0")
    assert_outputs(server.infer("towers", {"a": A}), {"left": LEFT})
    assert_outputs(server.infer("towers", {"c": A, "b": B}), {"right": RIGHT})
    both = {"b": B, "a": A}
    assert_outputs(
        server.infer("towers", both), {"left": LEFT, "right": RIGHT, "sum": LEFT + RIGHT}
    )
    assert_outputs(server.infer("towers", both, outputs=["right"]), {"right": RIGHT})
    with refused("INVALID_ARGUMENT", 'input "b" is missing', "(a) -> (left), (b) -> (right)"):
        server.infer("towers", {"a": A}, outputs=["sum"])

    metadata = server.http("/v2/models/towers").json()
    assert [each["name"] for each in metadata["inputs"] + metadata["outputs"]] == ["a", "left"]
    sent = {"name": "b", "datatype": "FP32", "shape": [2, 2], "data": B.ravel().tolist()}
    (output,) = server.http("/v2/models/towers/infer", {"inputs": [sent]}).json()["outputs"]
    assert (output["name"], output["data"]) == ("right", RIGHT.ravel().tolist())


def test_each_signature_has_its_own_batches_and_its_own_plan(serve, tmp_path):
    folder = write(tmp_path / "towers", TOWERS)
    server = serve("--models", folder, "--threads", 1, "--max-batch-time", "1m")
    cases = [
        ({"a": A}, {"left": LEFT}),
        ({"b": B}, {"right": RIGHT}),
        ({"a": B}, {"left": B}),
        ({"b": A}, {"right": 2 * A}),
        ({"b": LEFT}, {"right": 2 * LEFT}),
    ]
    calls = []
    with worker_held(server):
        for inputs, _ in cases:
            calls.append(server.inference.Infer.future(infer_request("towers", inputs), PATIENCE))
            eventually(lambda: server.metric("kiln_queued_requests") == len(calls))
    for call, (_, expected) in zip(calls, cases, strict=True):
        assert_outputs(outputs_of(call.result()), expected)
    assert server.metric("kiln_batch_size_count", model="towers") == 2

    request = models_pb2.DescribeRequest(model="towers", plan=True)
    first = server.models.Describe(request, timeout=PATIENCE)
    assert [
        (
            [tensor.name for tensor in [*each.inputs, *each.outputs]],
            [step.op for step in each.steps],
            each.timed_runs,
        )
        for each in [first, *first.other_signatures]
    ] == [
        (["a", "left"], ["relu"], 1),
        (["b", "right"], ["mul"], 1),
        (["a", "b", "left", "right", "sum"], ["relu", "mul", "add"], 0),
    ]


def test_an_example_proves_the_signatures_that_it_covers(serve, tmp_path):
    cases = {
        "one": ({"b": B, "right": RIGHT}, ""),
        "all": ({"a": A, "b": B, "left": LEFT, "sum": LEFT + RIGHT}, ""),
        "unequal": ({"a": A[:1], "left": LEFT[:1], "b": B, "right": RIGHT}, ""),
        "wrong_second": ({"a": A, "left": LEFT, "b": B, "right": B}, 'output "right": it is off'),
        "wrong_last": ({"a": A, "b": B, "left": LEFT, "sum": LEFT}, 'output "sum": it is off'),
        "unproved": ({"a": A, "left": LEFT, "right": RIGHT}, 'it lacks the input "b"'),
        "unequal_sum": ({"a": A[:1], "b": B, "sum": B}, 'axis "batch" has size 1'),
    }
    for name, (tensors, _) in cases.items():
        folder = write(tmp_path / "models" / name, TOWERS + 'example: "example.safetensors"')
        write_safetensors(folder / "example.safetensors", tensors)
    server = serve("--models", tmp_path / "models")
    assert_errors(server, {name: error for name, (_, error) in cases.items()})


def test_a_load_checks_each_text_task_against_its_signature(serve, tmp_path):
    cases = {
        "right": ((), ""),
        "no_task": (("task: EMBED_SPARSE other_tasks: EMBED_TOKENS", ""), ""),
        "no_signature": (
            ('signature { output: "last_hidden_state" }', ""),
            'the input "photo", but a text gives only',
        ),
        "no_output": (("EMBED_TOKENS", "EMBED"), 'EMBED needs the output "sentence_embedding"'),
        "rank": (("keep_dim: false", "keep_dim: true"), '"sparse_embedding" as FP32 [1, '),
        "twice": (("EMBED_TOKENS", "EMBED_SPARSE"), "the task EMBED_SPARSE twice"),
        "unspecified": (("EMBED_TOKENS", "TASK_UNSPECIFIED"), "the number 0, which is no task"),
    }
    for name, (changes, _) in cases.items():
        folder = write(tmp_path / "models" / name, changed(WORDS, *changes))
        write_safetensors(folder / "table.safetensors", {"table": np.ones((999, 6), np.float32)})
        shutil.copy(TEXT_MODELS / "embedder/tokenizer.json", folder)
    server = serve("--models", tmp_path / "models")
    assert_errors(server, {name: error for name, (_, error) in cases.items()})
    assert describe(server, "right").text.other_tasks == [7]


def test_a_load_checks_the_preprocessing_against_the_graph(serve, tmp_path):
    size = "size { height: 8 width: 6 }"
    labels = 'labels: ["r", "g", "b"]'
    second_input = ("output {", 'input { name: "z" dtype: FP32 shape: [1] } output {')
    cases = {
        "right": ((), ""),
        "as_it_comes": ((size + " filter: BOX", ""), ""),
        "free": (("3, 8, 6]", "3, -1, -1]", size, "shortest_edge: 5"), ""),
        "one_at_a_time": (("[-1, 3", "[1, 3"), ""),
        "grey": (
            ("3, 8, 6] axes: [\"batch\", \"\",", "8, 6] axes: [\"batch\",", labels, "color: GREY",
             "dim: 2 keep_dim: false } } }\nimage", "dim: 0 } } }\nimage"),
            "",
        ),
        "tower": ((*second_input, "image {", 'signature { output: "y" } image {'), ""),
        "two_inputs": (second_input, "takes x, z; a `signature` of that output alone"),
        "two_outputs": (("output {", 'output { name: "x" } output {'), "it needs `output`"),
        "no_output": ((labels, 'output: "z"'), 'there is no output "z"; there are y'),
        "no_input": ((labels, 'input: "z"'), 'its input is "z", but the output "y"'),
        "no_task": (("task: CLASSIFY", ""), "image: its task must be EMBED or CLASSIFY"),
        "no_filter": (("filter: BOX", ""), "filter"),
        "turned": ((size, "size { height: 6 width: 8 }"), "preprocessed to FP32 [1, 3, 6, 8]"),
        "edge": ((size, "shortest_edge: 8"), "shorter side is resized to 8"),
        "channels": ((labels, "color: GREY"), "preprocessed to FP32 [1, 1, 8, 6]"),
        "layout": ((labels, "channels_last: true"), "preprocessed to FP32 [1, 8, 6, 3]"),
        "type": (("FP32", "FP16"), 'but input "x" is FP16'),
        "labels": ((', "b"', ""), 'need "y" as FP32 [1, 2], but it is FP32 [1, 3]'),
        "rank": (("keep_dim: false", "keep_dim: true"), "but it is FP32 [1, 3, 1, 6]"),
        "embedder": (("CLASSIFY", "EMBED"), "3 labels, but the task EMBED takes none"),
    }  # fmt: skip
    for name, (changes, _) in cases.items():
        write(tmp_path / "models" / name, changed(PHOTOS, *changes))
    server = serve("--models", tmp_path / "models")
    assert_errors(server, {name: error for name, (_, error) in cases.items()})
    described = describe(server, "right")
    assert (described.image.input, described.image.output) == ("x", "y")
    assert described.summary.image_task == described.image.task == described.image.CLASSIFY


def test_a_preprocessor_travels_with_its_folder_and_a_wrong_one_costs_only_the_images(operate):
    admin = operate()
    files = files_of(IMAGE_MODELS / "vit_classifier")
    files = {name: data for name, data in files.items() if name not in ("answers.json", "case.npz")}
    admin.upload("photos", files)
    assert describe(admin.server, "photos").image.size.height == 26
    assert admin.export("photos") == files

    settings = json.loads(files["preprocessor_config.json"]) | {"size": {"height": 1, "width": 1}}
    wrong = files | {"preprocessor_config.json": json.dumps(settings).encode()}
    with refused("FAILED_PRECONDITION", "it would take no images"):
        admin.upload("photos", wrong)
    admin.upload("tensors", wrong)
    described = describe(admin.server, "tensors")
    assert described.summary.has_graph
    assert not described.HasField("image")
    assert "it takes no images" in described.warnings[0]
