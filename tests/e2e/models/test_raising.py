"""Graphs of primitives, as a trace has them: what the passes make of them, and when they batch."""

import json
import math
from contextlib import ExitStack

import numpy as np
import pytest
from kiln_testing.programs import BIN, Server, run
from kiln_testing.protocol import models_pb2, refused
from kiln_testing.reference import assert_close, layer_norm, write_safetensors

WIDTH, HEADS = 8, 2
SEQUENCES = """
input { name: "x" dtype: FP32 shape: [-1, -1, 8] axes: ["batch", "length", ""] }
input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
"""
IMAGES = 'input { name: "x" dtype: FP32 shape: [-1, 4, -1, -1] axes: ["batch", "", "h", "w"] }'
# Padded on the right, not at all, on the left, and wholly.
PAD = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 1]], bool)


class Trace:
    """Writes a manifest. `trace.mul(a, b)` and `trace.mul(a, scalar=2)` add nodes and name them."""

    def __init__(self, inputs):
        self.lines = ['format: 1 layout: BURN record: "model.safetensors"', inputs]
        self.tensors = {"count": np.int64([0])}
        self.rng = np.random.default_rng(0)

    def __getattr__(self, op):
        def add(x=None, other=None, wires=None, weights="", **attributes):
            wires = {"x": x, "other": other} | (wires or {})
            name = f"n{len(self.lines)}"
            text = " ".join(
                f"{key}: {json.dumps(value) if key not in ('dtype', 'mode') else value}"
                for key, value in attributes.items()
            )
            inputs = "".join(f'inputs {{ key: "{k}" value: "{v}" }}' for k, v in wires.items() if v)
            head = f'name: "{name}" weights: "{weights}" {inputs}'
            self.lines.append(f"node {{ {head} op {{ {op} {{ {text} }} }} }}")
            return name

        return add

    def stored(self, array):
        path = f"tensor{len(self.tensors)}"
        self.tensors[path] = array
        return self.constant(weights=path)

    def parameter(self, *shape):
        return self.stored(self.rng.standard_normal(shape, np.float32) / 2)

    def shaped(self, x, *sizes):
        return self.reshape(x, sizes=[str(size) for size in sizes])

    def dense(self, x):
        product = self.matmul(x, self.shaped(self.parameter(WIDTH, WIDTH), 1, WIDTH, WIDTH))
        return self.add(product, self.shaped(self.parameter(WIDTH), 1, 1, WIDTH))

    def convolved(self, x, op="conv2d", size=3, **attributes):
        return getattr(self, op)(
            x, wires={"weight": self.parameter(4, 4, size, size)}, **attributes
        )

    def fill(self, x, mask, value):
        return self.where(x, wires={"mask": mask}, scalar=value)

    def normalized(self, x, dim):
        # Its mean is written twice, as PyTorch's exporter does.
        centered, again = (self.sub(x, self.mean_dim(x, dim=dim)) for _ in range(2))
        variance = self.mean_dim(self.mul(centered, again), dim=dim)
        return self.div(centered, self.sqrt(self.add(variance, scalar=1e-5)))

    def affine(self, x, *shape):
        gamma, beta = (self.shaped(self.parameter(max(shape)), *shape) for _ in range(2))
        return self.add(self.mul(gamma, x), beta)

    def attend(self, x, masks=(), fill=-1e4, weigh=None, divisor=2.0):
        split = ("batch", "length", HEADS, WIDTH // HEADS)
        query, key, value = (
            self.transpose(self.shaped(self.dense(x), *split), dims=[1, 2]) for _ in range(3)
        )
        scores = self.div(self.matmul(query, self.transpose(key)), scalar=divisor)
        for mask in masks:
            scores = self.fill(scores, mask, fill)
        context = self.matmul(weigh(scores) if weigh else self.softmax(scores, dim=3), value)
        return self.shaped(self.transpose(context, dims=[1, 2]), "batch", "length", WIDTH)

    def quiet(self, scores):
        largest = self.max_dim(scores, dim=3)
        largest = self.fill(largest, self.equal(largest, scalar=-math.inf), 0)
        powers = self.exp(self.sub(scores, largest))
        return self.div(powers, self.add(self.sum_dim(powers, dim=3), self.exp(self.neg(largest))))

    def padding(self, mask="pad"):
        return self.shaped(mask, "batch", 1, 1, "length")

    def ahead(self, by=0):
        """True where the key is more than `by` after the query."""
        rows, columns = (self.arange(end="length") for _ in range(2))
        lead = self.sub(self.shaped(rows, "length", 1), self.shaped(columns, 1, "length"))
        square = self.expand(self.lower(lead, scalar=-by), shape=["batch", "length", "length"])
        return self.shaped(square, "batch", 1, "length", "length")

    def write(self, folder, output):
        write_safetensors(folder / "model.safetensors", self.tensors)
        text = "\n".join([*self.lines, f'output {{ name: "y" value: "{output}" }}'])
        (folder / "model.pbtxt").write_text(text)


def rms_by_inverse(t):
    mean = t.div(t.sum_dim(t.powf("x", t.stored(np.float32(2))), dim=-1), scalar=WIDTH)
    return t.mul(t.mul(t.recip(t.sqrt(t.add(mean, scalar=0.1))), "x"), t.parameter(WIDTH))


def old_layer_norm(t):
    centered = t.sub("x", t.mean_dim("x", dim=2))
    deviation = t.sqrt(t.mean_dim(t.powf(centered, scalar=2), dim=2))
    return t.div(centered, t.add(deviation, scalar=0.1))


def gelu(t, x, divisor=2**0.5):
    return t.mul(t.mul(x, scalar=0.5), t.add(t.erf(t.div(x, scalar=divisor)), scalar=1))


def gelu_by_tanh(t, x):
    inner = t.mul(t.add(x, t.mul(t.powf(x, scalar=3), scalar=0.044715)), scalar=0.7978846)
    return t.mul(t.mul(x, t.add(t.tanh(inner), scalar=1)), scalar=0.5)


def encoder(t):
    grid = t.repeat(
        t.shaped(t.arange(end="length", dtype="INT32"), 1, "length"), times=["batch", "1"]
    )
    x = t.add("x", t.embedding(grid, wires={"weight": t.parameter(9, WIDTH)}))
    x = t.affine(t.normalized(t.add(x, t.dense(t.attend(x, [t.padding()]))), 2), 1, 1, WIDTH)
    return t.shaped(t.slice(t.dense(gelu(t, t.dense(x))), dim=1, end=1), "batch", WIDTH)


def group_norm(t, groups):
    x = t.convolved("x", padding=1)
    rows = t.normalized(t.shaped(x, "batch", groups, f"h * w * 4 / {groups}"), 2)
    return t.affine(t.shaped(rows, "batch", 4, "h", "w"), 1, 4, 1, 1)


def up_and_down(t):
    down = t.prelu(t.convolved("x", stride=2, padding=1), wires={"alpha": t.parameter(4)})
    up = t.relu(t.mul(t.convolved(down, "conv_transpose2d", 2, stride=2), t.parameter(4, 1, 1)))
    return t.interpolate2d(up, wires={"like": down}, output_size=["like[2] + 1", "w"])


def normed_weight(t):
    direction = t.parameter(4, 4, 3, 3)
    norm = t.sqrt(t.sum_dim(t.mul(direction, direction), dim=1))
    weight = t.div(t.mul(direction, t.parameter(4, 1, 1, 1)), norm)
    return t.add(t.conv2d("x", wires={"weight": weight}, padding=1), "x")


def patches(t):
    x = t.pad(t.convolved("x"), padding=["1", "0", "0", "h % 2"], mode="REFLECT")
    return t.relu(t.transpose(t.shaped(t.convolved(x), "batch", 4, -1), dims=[1, 2]))


def wired_norm(t):
    names = ("gamma", "beta", "running_mean", "running_var")
    return t.batch_norm(t.convolved("x"), wires={name: t.exp(t.parameter(4)) for name in names})


def attends(steps="linear attention", **options):
    return lambda *masks: (lambda t: t.attend("x", [mask(t) for mask in masks], **options), steps)


# Each with the steps that the passes leave, or else with an op that they must not make.
OF_SEQUENCES = {
    "linear": (lambda t: t.relu(t.dense("x")), "linear"),
    "layer_norm": (lambda t: t.affine(t.normalized("x", 2), 1, 1, WIDTH), "layer_norm"),
    "old_layer_norm": (old_layer_norm, "layer_norm"),
    "of_channels": (
        lambda t: t.affine(t.normalized(t.transpose("x"), 2), 1, WIDTH, 1),
        "transpose instance_norm",
    ),
    "rms_norm": (rms_by_inverse, "rms_norm"),
    "gelu": (lambda t: gelu(t, t.mul("x", scalar=3)), "mul gelu"),
    "gelu_by_tanh": (lambda t: gelu_by_tanh(t, "x"), "gelu"),
    "silu": (lambda t: t.mul(t.sigmoid("x"), "x"), "silu"),
    "hard_swish": (lambda t: t.mul("x", t.hard_sigmoid("x", alpha=1 / 6)), "hard_swish"),
    "other_slope": (lambda t: t.mul("x", t.hard_sigmoid("x")), "hard_sigmoid mul"),
    "unmasked": attends()(),
    "padded": attends()(Trace.padding),
    "kept": attends()(lambda t: t.bool_not(t.padding())),
    "causal": attends(fill=-math.inf)(Trace.ahead),
    "both": attends(fill=-2.0, divisor=0.7)(Trace.padding, Trace.ahead),
    "quiet": (lambda t: t.attend("x", [t.padding()], weigh=t.quiet), "linear attention"),
    "safe": (
        lambda t: t.attend("x", [t.padding()], -math.inf, lambda s: t.softmax(s, safe=True)),
        "linear attention",
    ),
    "banded": (lambda t: t.attend("x", [t.ahead(1)]), "not softmax"),
    "blind": attends("not attention", fill=-math.inf)(Trace.padding),
    "by_head": attends("not attention")(lambda t: t.stored(np.bool_([[[True]], [[False]]]))),
    "over_queries": (lambda t: t.attend("x", weigh=lambda s: t.softmax(s, dim=2)), "not attention"),
    "nearly_gelu": (lambda t: gelu(t, "x", 1.4), "not gelu"),
    "along_length": (lambda t: t.normalized("x", 1), "not layer_norm"),
    "encoder": (
        encoder,
        "positions embedding add find_tokens pack_tokens linear linear slice linear "
        "unpack_tokens unpack_tokens attention linear layer_norm linear linear reshape",
    ),
    "table": (
        lambda t: t.add("x", t.slice(t.sin(t.parameter(9, WIDTH)), dim=0, end_at="length")),
        "slice add",
    ),
    "merged_rows": (
        lambda t: t.shaped(t.softmax(t.shaped("x", -1, 4)), "batch", "length", WIDTH),
        "reshape softmax reshape",
    ),
    "by_length": (lambda t: t.div("x", t.sqrt(t.full(value_of="length"))), "full sqrt div"),
    "zeros": (
        lambda t: t.cat("x", wires={"x1": t.full(shape=["batch", "1", "8"])}, dim=1),
        "full cat",
    ),
    "constant_on_the_left": (lambda t: t.sub(t.parameter(WIDTH), t.cast("x", dtype="FP32")), "sub"),
}
OF_IMAGES = {
    "group_norm": (lambda t: group_norm(t, 2), "conv2d group_norm"),
    "instance_norm": (lambda t: group_norm(t, 4), "conv2d instance_norm"),
    "up_and_down": (up_and_down, "permute conv2d prelu conv_transpose2d interpolate2d permute"),
    "patches": (patches, "permute conv2d pad conv2d flatten relu"),
    "wired_norm": (wired_norm, "conv2d"),
    "normed_weight": (normed_weight, "conv2d"),
}
# In each, a caller's result would depend on who else is in the batch.
UNBATCHED = {
    "scalar": lambda t: t.mul("x", t.full(value_of="batch")),
    "ramp": lambda t: t.add("x", t.shaped(t.arange(end="batch"), "batch", 1, 1)),
    "table": lambda t: t.add("x", t.slice(t.parameter(9, 1, 1), dim=0, end_at="batch")),
    "offset": lambda t: t.slice("x", dim=1, start_at="batch"),
    "padded": lambda t: t.pad("x", padding=["0", "batch"]),
    "value": lambda t: t.add("x", t.full(shape=["batch", "1", "1"], value_of="batch")),
    "regrouped": lambda t: t.transpose(t.shaped("x", "length", "batch", 8), dims=[0, 1]),
    "merged_inside": lambda t: t.shaped(t.transpose("x", dims=[0, 1]), "batch * length", 8),
    "merged_output": lambda t: t.shaped("x", "batch * length", 8),
    "merged_sum": lambda t: t.shaped(t.cumsum(t.shaped("x", -1, 8), dim=0), "batch", "length", 8),
    "flipped": lambda t: t.flip("x", axes=[0]),
    "pairs": lambda t: t.matmul(
        t.sum_dim("x", dim=1, keep_dim=False), t.permute("x", axes=[1, 2, 0])
    ),
    "selected": lambda t: t.select(
        "x", wires={"indices": t.full(shape=["batch"], dtype="INT64")}, dim=0
    ),
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Of every graph above: one with the passes, and one without."""
    folder = tmp_path_factory.mktemp("traced")
    graphs = {name: (SEQUENCES, build) for name, (build, _) in OF_SEQUENCES.items()}
    graphs |= {name: (IMAGES, build) for name, (build, _) in OF_IMAGES.items()}
    graphs |= {f"mixed_{name}": (SEQUENCES, build) for name, build in UNBATCHED.items()}
    for name, (inputs, build) in graphs.items():
        trace = Trace(inputs)
        trace.write(folder / name, build(trace))
    with ExitStack() as stack:
        started = []
        for flags in ([], ["--no-passes"]):
            started.append(Server("--models", folder, *flags))
            stack.callback(started[-1].stop)
        yield [server.connect() for server in started]


def describe(server, model):
    return server.models.Describe(models_pb2.DescribeRequest(model=model, plan=True))


@pytest.mark.parametrize("name", OF_SEQUENCES | OF_IMAGES)
def test_the_passes_leave_these_steps_and_the_same_results(servers, rng, name):
    wanted = (OF_SEQUENCES | OF_IMAGES)[name][1]
    steps = [step.op for step in describe(servers[0], name).steps]
    if wanted.startswith("not "):
        assert wanted.removeprefix("not ") not in steps
    else:
        assert " ".join(steps) == wanted
    for batch, length in [(4, 5), (1, 3)]:
        inputs = {"x": rng.standard_normal((batch, 4, length + 2, 6), np.float32)}
        if name in OF_SEQUENCES:
            x = rng.standard_normal((batch, length, WIDTH), np.float32)
            inputs = {"x": x, "pad": PAD[:batch, :length]}
        raised, written = (server.infer(name, inputs)["y"] for server in servers)
        assert np.isnan(written).any() == (name == "blind" and batch == 4)
        np.testing.assert_allclose(raised, written, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize("name", OF_SEQUENCES | OF_IMAGES)
def test_these_graphs_batch_with_the_passes_and_without(servers, name):
    # Until its weights are known to be constants, a norm may have any.
    for server in servers[: 1 if name == "wired_norm" else 2]:
        assert not describe(server, name).warnings


@pytest.mark.parametrize("name", UNBATCHED)
def test_a_graph_that_would_mix_callers_is_not_batched(servers, name):
    for server in servers:
        assert "never batched" in " ".join(describe(server, f"mixed_{name}").warnings)


def test_a_raised_norm_has_the_formulas_values(servers, rng):
    trace = Trace(SEQUENCES)
    OF_SEQUENCES["layer_norm"][0](trace)
    _, gamma, beta = trace.tensors.values()
    x = rng.standard_normal((4, 5, WIDTH), np.float32)
    assert_close(
        servers[0].infer("layer_norm", {"x": x, "pad": PAD})["y"], layer_norm(x, gamma, beta)
    )


def test_a_table_that_is_too_short_is_refused_by_its_node(servers):
    inputs = {"x": np.zeros((1, 10, WIDTH), np.float32), "pad": np.zeros((1, 10), bool)}
    with refused("INVALID_ARGUMENT", "slice", "from 0 to 10 is not within axis 0 of x [9, 8]"):
        servers[0].infer("table", inputs)


def bounded(folder, bounds, size="n"):
    trace = Trace(
        f'input {{ name: "x" dtype: FP32 shape: [-1] axes: ["n"] bounds {{ {bounds} }} }}'
    )
    trace.write(folder, trace.arange(end=size))
    return folder


def test_a_request_must_be_within_the_bounds(serve, tmp_path):
    server = serve("--models", bounded(tmp_path / "m", 'axis: "n" min: 4 max: 8 multiple_of: 2'))
    assert describe(server, "m").inputs[0].bounds[0].max == 8
    for size in (4, 6, 8):
        assert server.infer("m", {"x": [0] * size})["y"].tolist() == list(range(size))
    for size, rule in {2: "at least 4", 10: "at most 8", 5: "a multiple of 2"}.items():
        with refused(
            "INVALID_ARGUMENT", f'axis "n" of input "x" has size {size}, but must be {rule}'
        ):
            server.infer("m", {"x": [0] * size})


@pytest.mark.parametrize(
    ("bounds", "size", "message"),
    [
        ('axis: "m"', "n", 'the axis "m", which is not among'),
        ('axis: "n" min: 5 max: 7 multiple_of: 4', "n", "must allow some size"),
        ('axis: "n" multiple_of: 0', "n", "must allow some size"),
        ('axis: "n"', "m + 1", 'no input has an axis named "m"; the names are n'),
        ('axis: "n"', "n +", "is not a size expression"),
    ],
)
def test_a_manifest_with_wrong_bounds_or_sizes_does_not_load(tmp_path, bounds, size, message):
    checked = run(BIN / "kiln-server", "--check", "--models", bounded(tmp_path / "m", bounds, size))
    assert checked.returncode != 0
    assert message in checked.stdout + checked.stderr
