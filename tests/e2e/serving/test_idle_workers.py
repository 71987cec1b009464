"""A request uses the idle workers, and its answer has the same bytes however many there are."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.callers import await_idle, busy, write_slow_model
from kiln_testing.cases import MODELS, TEXT_MODELS, read_case
from kiln_testing.programs import PATIENCE, Server, eventually, kiln, succeeded
from kiln_testing.protocol import refused, text_pb2
from kiln_testing.reference import quantized, quantized_weights

BURN = sorted((MODELS / "burn").iterdir())
HUB = [
    MODELS / "hub" / name
    for name in ("bert_sentences", "distilbert_answers", "resnet_bottleneck", "timm_resnext_d")
]
WORDS = ["the", "potter", "fires", "clay", "in", "a", "kiln", "and", "Anna", "walks", "to", "Paris"]

BACKWARD = "prop_kind: BACKWARD"
TRAINING = "prop_kind: FORWARD_TRAINING"
LAST = "channels_last: true"


def norm(op, attributes, shape, channels):
    tensors = {"x": shape, "gamma": (channels,)}
    if op == "batch_norm":
        tensors["beta"] = (channels,)
    return op, attributes, tensors | ({"diff_y": shape} if BACKWARD in attributes else {})


def layer(op, attributes, x, weight):
    return op, attributes, {"x": x, "weight": weight}


def recurrent(op, gates, suffixes):
    tensors = {"x": (11, 19, 70)}
    for suffix in suffixes:
        tensors[f"weight_ih_l0{suffix}"] = (gates * 90, 70)
        tensors[f"weight_hh_l0{suffix}"] = (gates * 90, 90)
    return op, "layout: PYTORCH bias: false", tensors


# The sizes are odd, so that ranges end inside vectors and blocks, and large enough to divide.
MATRIX = (701, 431)
IMAGES = (2, 37, 61, 67)
OPS = [
    *(
        case
        for kind in (TRAINING, BACKWARD)
        for case in (
            norm("layer_norm", kind, (1301, 431), 431),
            norm("layer_norm", kind, (70001, 7), 7),
            norm("layer_norm", kind, (23, 20011), 20011),
            norm("rms_norm", kind, (1301, 431), 431),
            norm("group_norm", f"{kind} num_groups: 3", (7, 21, 3001), 21),
            norm("instance_norm", kind, (301, 47, 37), 47),
            norm("batch_norm", kind, (7, 37, 2003), 37),
            norm("batch_norm", f"{kind} {LAST}", (14001, 37), 37),
        )
    ),
    *(
        layer("linear", f"layout: BURN fusion {{ {fusion} }}", (rows, 387), (387, 1031))
        for rows in (3, 37, 301)
        for fusion in ("after { kind: GELU }", "precision: INT8", "precision: BF16")
    ),
    ("matmul", "", {"x": (301, 387), "other": (387, 211)}),
    ("matmul", "", {"x": (13, 67, 131), "other": (13, 131, 71)}),
    ("attention", "n_heads: 3", {"query": (2, 157, 3 * 72)}),
    ("attention", "n_heads: 2 n_kv_heads: 1 window: 190 rotary {}", {"query": (1, 450, 4 * 40)}),
    ("attention", "n_heads: 1 causal: true", {"query": (1, 301, 3 * 40)}),
    ("rotary_encoding", "", {"x": (7, 701, 62)}),
    recurrent("lstm", 4, [""]),
    recurrent("bi_lstm", 4, ["", "_reverse"]),
    recurrent("gru", 3, [""]),
    layer("conv1d", "dilation: 3", (1, 37, 3001), (41, 37, 7)),
    layer("conv1d", "groups: 37", (2, 37, 9001), (37, 1, 7)),
    layer("conv2d", "padding: 1", (1, 64, 29, 31), (96, 64, 3, 3)),
    layer("conv2d", f"padding: 1 {LAST}", (1, 7, 7, 256), (256, 256, 3, 3)),
    layer("conv2d", LAST, (1, 14, 14, 515), (259, 515, 1, 1)),
    layer("conv2d", "stride: 2 padding: 3", (1, 3, 101, 103), (64, 3, 7, 7)),
    layer("conv2d", "", (9, 8, 27, 29), (16, 8, 3, 3)),
    layer("conv2d", "groups: 37", IMAGES, (37, 1, 3, 3)),
    layer("conv3d", "", (1, 9, 13, 17, 19), (21, 9, 3, 3, 3)),
    layer("conv_transpose1d", "stride: 8", (1, 67, 301), (67, 35, 16)),
    layer("conv_transpose1d", "stride: 8", (1, 259, 3001), (259, 1, 16)),
    layer("conv_transpose1d", f"stride: 2 {LAST}", (1, 3001, 35), (35, 19, 4)),
    layer("conv_transpose2d", "stride: 2", (1, 37, 31, 33), (37, 21, 3, 3)),
    ("max_pool2d", "kernel_size: 3 strides: 2", {"x": IMAGES}),
    ("avg_pool2d", f"kernel_size: 3 strides: 1 {LAST}", {"x": IMAGES}),
    ("adaptive_avg_pool2d", "output_size: [1, 1]", {"x": IMAGES}),
    ("interpolate2d", "scale_factor: [1.3, 1.7] mode: CUBIC", {"x": IMAGES}),
    *((op, "", {"x": MATRIX}) for op in ("gelu", "tanh", "mish", "exp", "sin", "erf", "recip")),
    *((op, "", {"x": MATRIX, "other": MATRIX[1:]}) for op in ("add", "div", "atan2", "hypot")),
    *(
        (op, f"dim: {dim}", {"x": MATRIX})
        for op in (
            "softmax",
            "log_softmax",
            "l2_normalize",
            "mean_dim",
            "sum_dim",
            "cumsum",
            "sort",
        )
        for dim in (0, 1)
    ),
    ("sum_dim", "dim: 0", {"x": (300007,)}),
    ("cast", "dtype: FP16", {"x": MATRIX}),
    ("permute", "axes: [0, 2, 3, 1]", {"x": IMAGES}),
    ("quantize", "out_type: QUINT8", {"x": MATRIX}),
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for folder in (*BURN, *TEXT_MODELS.iterdir()):
        (repository / f"{folder.parent.name}_{folder.name}").symlink_to(folder)
    for folder in HUB:
        succeeded(kiln("init", folder, "--out", repository / f"hub_{folder.name}"))
    return repository


@pytest.fixture(scope="module")
def servers(models):
    """By name. "busy" has another caller, whose requests borrow workers and recall them."""
    flags = {
        "one": ("--threads", 1),
        **{f"{n} fixed": ("--threads", n, "--threads-per-request", n) for n in (2, 3, 7)},
        **{f"{n} idle": ("--threads", n) for n in (2, 3, 4)},
        "busy": ("--threads", 4),
    }
    with ExitStack() as stack:
        started = {name: Server("--models", models, *more) for name, more in flags.items()}
        for server in started.values():
            stack.callback(server.stop)
        yield {name: server.connect() for name, server in started.items()}


def assert_same_everywhere(servers, call):
    """`call` gives a server's answer, as bytes by name."""
    done = threading.Event()

    def interrupt():
        while not done.is_set():
            servers["busy"].execute("arange { end: '200000' }", {})

    expected = call(servers["one"])
    for name, server in servers.items():
        other = threading.Thread(target=interrupt if name == "busy" else None)
        other.start()
        try:
            answer = call(server)
        finally:
            if name == "busy":
                done.set()
            other.join()
        assert [key for key in expected if answer[key] != expected[key]] == [], name


def as_bytes(outputs):
    return {name: array.tobytes() for name, array in outputs.items()}


@pytest.mark.parametrize(
    ("op", "attributes", "shapes"),
    OPS,
    ids=[f"{op} {attributes} {next(iter(shapes.values()))}" for op, attributes, shapes in OPS],
)
def test_an_op_gives_the_same_bytes_on_any_threads(servers, rng, op, attributes, shapes):
    tensors = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    assert_same_everywhere(
        servers, lambda server: as_bytes(server.execute(f"{op} {{ {attributes} }}", tensors))
    )


@pytest.mark.parametrize("mode", ["ACCURATE", "TENSORFLOW"])
def test_quantized_batch_norm_gives_the_same_bytes_on_any_threads(servers, rng, mode):
    tensors = quantized("t", rng.integers(0, 256, (3, 71, 67, 37)), -2, 3)
    tensors |= quantized_weights(rng, 37)
    op = f"quantized_batch_norm {{ variance_epsilon: 0.01 out_type: QINT32 mode: {mode} "
    op += "scale_after_normalization: true }"
    assert_same_everywhere(servers, lambda server: as_bytes(server.execute(op, tensors)))


@pytest.mark.parametrize("folder", BURN + HUB, ids=lambda folder: folder.name)
def test_a_model_gives_the_same_bytes_on_any_threads(servers, folder):
    inputs = {name: np.concatenate([array] * 151) for name, array in read_case(folder)[0].items()}
    model = f"{folder.parent.name}_{folder.name}"
    assert_same_everywhere(servers, lambda server: as_bytes(server.infer(model, inputs)))


@pytest.mark.parametrize(
    ("method", "model", "fields"),
    [
        ("Embed", "embedder", {}),
        ("Tokenize", "embedder", {}),
        ("Rerank", "reranker", {"query": "who fires clay"}),
        ("Tag", "tagger", {}),
        ("Answer", "answerer", {"question": "who walks"}),
    ],
)
def test_texts_give_the_same_bytes_on_any_threads(servers, rng, method, model, fields):
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 30))) for _ in range(400)]
    request = getattr(text_pb2, f"{method}Request")(model=f"text_{model}", texts=texts, **fields)

    def call(server):
        return {"reply": getattr(server.text, method)(request, PATIENCE).SerializeToString()}

    assert_same_everywhere(servers, call)


def test_the_first_bad_text_is_the_one_named(servers):
    texts = ["clay " * (1000 if index in (41, 42, 70) else 5) for index in range(80)]
    request = text_pb2.EmbedRequest(model="text_embedder", texts=texts, options={"truncate": False})
    for server in servers.values():
        with refused("INVALID_ARGUMENT", "texts[41]"):
            server.text.Embed(request, PATIENCE)


def workers_that_have_computed(server):
    """How many have had a twentieth of a second of CPU time."""
    count = 0
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        try:
            name, _, fields = (task / "stat").read_text().rpartition(")")
        except (FileNotFoundError, ProcessLookupError):  # gRPC's threads come and go.
            continue
        seconds = int(fields.split()[11]) / os.sysconf("SC_CLK_TCK")
        count += "kiln-worker" in name and seconds >= 0.05
    return count


def test_a_lone_request_uses_both_workers_and_gives_one_back(serve, tmp_path):
    write_slow_model(tmp_path / "slow")
    server = serve("--models", tmp_path, "--threads", 2)
    with busy(server):
        eventually(lambda: workers_that_have_computed(server) >= 2)
        assert server.execute("neg {}", {"x": [2]})["y"] == [-2]
    await_idle(server)


def test_a_request_that_fits_with_one_thread_is_served_by_many_in_the_same_memory(serve, rng):
    # Each thread that sorts takes 4 MiB of scratch memory.
    x = rng.standard_normal((4, 1 << 18), np.float32)
    server = serve("--threads", 64, "--max-admitted-bytes", "32MiB", "--max-request-bytes", "8MiB")
    np.testing.assert_array_equal(server.execute("sort { dim: 1 }", {"x": x})["y"], np.sort(x))
