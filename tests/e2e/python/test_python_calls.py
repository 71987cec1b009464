"""The Python client's ops, models, streams and asyncio, against the real server."""

import asyncio
import inspect
import sys
import warnings
from dataclasses import dataclass, replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from kiln_testing.programs import PATIENCE
from kiln_testing.protocol import op_pb2
from kiln_testing.reference import assert_close, layer_norm, write_safetensors
from kiln_testing.sdk import kiln_client as kc

X = np.arange(16, dtype=np.float32).reshape(2, 8) ** 2


@pytest.fixture(scope="module")
def client(server):
    with kc.Client(server.address, timeout=PATIENCE) as made:
        yield made


def test_an_op_takes_attributes_and_tensors_by_name(client, rng):
    gamma, beta = rng.standard_normal((2, 8), np.float32)
    y = client.layer_norm(X, gamma=gamma, beta=beta, mean=None, epsilon=np.float32(100))
    assert_close(y, layer_norm(X, gamma, beta, 100))
    assert y.dtype == np.float32 and y.flags.writeable and y.flags.aligned


def test_several_outputs_come_by_name(client):
    result = client.layer_norm(X, prop_kind="FORWARD_TRAINING", id="mine")
    assert (list(result), result.id) == (["y", "mean", "variance"], "mine")
    assert_close(result["mean"].ravel(), X.mean(-1))
    variance = client.layer_norm(X, prop_kind="FORWARD_TRAINING", outputs=["variance"])
    assert_close(variance.ravel(), X.var(-1))
    with pytest.raises(KeyError, match="y, mean, variance"):
        result["z"]
    with pytest.raises(ValueError, match="choose one"):
        np.asarray(result)


def test_hosted_weights_and_every_way_to_write_an_op(client, server):
    expected = server.execute("layer_norm {}", {"x": X}, "zoo:layer_norm")["y"]
    assert np.array_equal(client.layer_norm(X, weights="zoo:layer_norm", version=1), expected)
    for op in ("layer_norm", "layer_norm { epsilon: 1e-5 }", {"layer_norm": {"epsilon": 1e-5}}):
        result = client.execute(op, {"x": X}, weights="zoo:layer_norm")
        assert np.array_equal(result["y"], expected) and result.version == 1


def test_bias_is_an_attribute_or_a_tensor(client):
    x, weight = np.float32([[[1, 2]]]), np.float32([[[1, 10]]])
    y = client.conv_transpose1d(x, weight=weight, bias=[100], stride=2)
    assert y.tolist() == [[[101, 110, 102, 120]]]
    assert client.conv_transpose1d(x, weight=weight, bias=False).tolist() == [[[1, 12, 20]]]


def test_attention_and_gate_take_messages_as_dicts(client, server, rng):
    tensors = {"query": rng.standard_normal((5, 24), np.float32)}
    tensors["relative_bias"] = rng.standard_normal((8, 2), np.float32)
    found = client.attention(
        **tensors,
        n_heads=2,
        rotary={},
        relative={"buckets": "T5", "max_distance": 9},
        lengths=[2, 3],
        starts=[4, 0],
    )
    op = "attention { n_heads: 2 rotary {} relative { buckets: T5 max_distance: 9 } }"
    packing = {"lengths": np.int64([2, 3]), "starts": np.int64([4, 0])}
    assert np.array_equal(found, server.execute(op, tensors | packing)["y"])
    assert client.gate([-1, 2, 3, 4], activation={"kind": "RELU"}).tolist() == [0, 8]


def test_primitives_take_plain_python_values(client):
    assert client.arange(end=3).tolist() == [0, 1, 2]
    assert client.full(shape=[1, "like[0] + 1"], value=7, like=[0]).tolist() == [[7, 7]]
    assert client.select([5, 6], dim=0, indices=[1]).tolist() == [6]
    assert client.where([5, 6], mask=[True, False], scalar=0).tolist() == [0, 6]
    assert client.bitwise_and([6], other=[3]).tolist() == [2]
    assert client.shrink([1, 3], lambda_=2, bias=0.5).tolist() == [0, 2.5]
    assert client.interpolate1d([[[4]]], scale_factor=2.0).tolist() == [[[4, 4]]]


def test_every_op_has_a_method_with_its_attributes():
    for op in op_pb2.Op.DESCRIPTOR.fields:
        for kind in (kc.Client, kc.AsyncClient, kc.Stream, kc.AsyncStream):
            parameters = inspect.signature(getattr(kind, op.name)).parameters
            names = {name.removesuffix("_") for name in parameters}
            assert set(op.message_type.fields_by_name) <= names, op.name
    assert "sqrt(variance + epsilon)" in kc.Client.layer_norm.__doc__


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return X


@pytest.mark.parametrize(
    "value",
    [
        Foreign(),
        X.tolist(),
        X.astype(int).tolist(),
        X.astype(np.float64),
        X.astype(">f4"),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
    ],
    ids=["__array__", "floats", "ints", "float64", "big-endian", "fortran", "strided"],
)
def test_whatever_numpy_takes_is_an_input(client, value):
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(client.layer_norm(value), client.layer_norm(X))
        assert np.array_equal(client.infer("layer_norm", value), client.infer("layer_norm", x=X))


@dataclass
class TorchTensor:
    """Refuses what torch.Tensor refuses."""

    values: np.ndarray
    requires_grad: bool = False

    @property
    def dtype(self):
        return self.values.dtype

    def detach(self):
        return replace(self, requires_grad=False)

    def view(self, dtype):
        return replace(self, values=self.values.view(dtype))

    def numpy(self, *, force=False):
        if self.requires_grad and not force:
            raise RuntimeError("it requires grad")
        if self.dtype == ml_dtypes.bfloat16:
            raise TypeError("unsupported type")
        return self.values

    def __array__(self, dtype=None, copy=None):
        return self.numpy()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_torch_tensors_keep_their_type(client, monkeypatch, dtype, requires_grad):
    torch = SimpleNamespace(Tensor=TorchTensor, bfloat16=ml_dtypes.bfloat16, int16=np.int16)
    monkeypatch.setitem(sys.modules, "torch", torch)
    x = X.astype(dtype)
    for value in (TorchTensor(x, requires_grad), [TorchTensor(row, requires_grad) for row in x]):
        y = client.relu(value)
        assert y.dtype == dtype and np.array_equal(y, x)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_narrow_floats_go_both_ways(client, dtype):
    y = client.layer_norm(X.astype(dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(np.float32), layer_norm(X), atol=2e-2)


def test_scalars_codes_and_empty_tensors(client):
    codes = client.quantize([0, 1, 2.55], min_range=0, max_range=2.55)
    assert codes["result"].tolist() == [0, 100, 255] and codes["result_max"].shape == ()
    y = client.dequantize([0, 100, 255], x_min=0, x_max=codes["result_max"])
    assert_close(y, [0, 1, 2.55])
    assert client.layer_norm(X[:0]).shape == (0, 8)


def test_a_large_tensor_passes_grpcs_default_limit(client, rng):
    x = rng.standard_normal((1500, 1024), np.float32)
    assert_close(client.layer_norm(x), layer_norm(x))


def test_rounding_float64_warns_at_the_callers_line(client):
    with pytest.warns(kc.KilnWarning, match="x was rounded from float64 to float32") as caught:
        client.layer_norm(X.astype(np.float64) / 10)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.layer_norm([[1, 2], [3]]), "x is not an array"),
        (lambda c: c.layer_norm(["a"]), "x has the type <U1"),
        (lambda c: c.layer_norm([1e39]), "FP32, which cannot hold 1e"),
        (lambda c: c.dequantize([256], x_min=0, x_max=1), "UINT8, which cannot hold 256"),
        (lambda c: c.dequantize([0.5], x_min=0, x_max=1), "UINT8, which cannot hold 0.5"),
        (lambda c: c.layer_norm(X, epsilon="small"), "layer_norm: epsilon cannot be 'small'"),
        (lambda c: c.layer_norm(X, prop_kind="SIDEWAYS"), "prop_kind cannot be 'SIDEWAYS'"),
        (lambda c: c.layer_norm(X, epsilom=1e-6), "epsilom"),
        (lambda c: c.layer_norm(X, weights="zoo"), "MODEL:PATH"),
        (lambda c: c.layer_norm(X, weights=X), "MODEL:PATH"),
        (lambda c: c.layer_norm(X, version=1), "no hosted weights"),
        (lambda c: c.layer_norm(X, gamma=[1, 1]), "gamma has 2 elements"),
        (lambda c: c.execute("layernorm", x=X), "did you mean 'layer_norm'"),
        (lambda c: c.execute({"layer_norm": {"eps": 1}}, x=X), "did you mean 'epsilon'"),
        (lambda c: c.execute("layer_norm {", x=X), "cannot be read"),
        (lambda c: c.execute({}, x=X), "expected one op"),
    ],
)
def test_bad_input_is_refused_with_its_cause(client, call, message):
    with pytest.raises(kc.InvalidArgumentError, match=message):
        call(client)


def test_numbers_take_the_type_that_the_model_declares(operate, repository):
    write_safetensors(repository / "codes/model.safetensors", {})
    (repository / "codes/model.pbtxt").write_text("""
        format: 1
        input { name: "x" dtype: INT8 shape: [-1] }
        input { name: "low" dtype: FP32 }
        input { name: "high" dtype: FP32 }
        output { name: "y" }
        node {
          name: "y" op { dequantize {} } inputs { key: "x" value: "x" }
          inputs { key: "x_min" value: "low" } inputs { key: "x_max" value: "high" }
        }""")
    with kc.Client(operate().server.address) as client:
        result = client.infer("codes", {"x": [-128, 127]}, low=0, high=255, id="a")
        assert (result["y"].tolist(), result.version, result.id) == ([0, 255], 1, "a")
        with pytest.raises(kc.InvalidArgumentError, match=r"name the inputs .* x, low, high"):
            client.infer("codes", [1])
        with pytest.raises(kc.NotFoundError, match="no version 2"):
            client.infer("codes", x=[1], version=2)


def test_a_stream_answers_each_request_and_outlives_a_failure(client, server, rng):
    # More than the server's window, before any reply is looked at.
    inputs = rng.standard_normal((100, 128, 512), np.float32)
    with client.stream() as stream:
        failed = stream.infer("absent", x=X)
        futures = [stream.layer_norm(x) for x in inputs]
        last = stream.infer("layer_norm", X.tolist(), id="last")
        hasty = stream.layer_norm(X, timeout=1)
    assert last.done() and last.result().id == "last"
    assert isinstance(failed.exception(), kc.NotFoundError)
    assert isinstance(hasty.exception(), kc.InvalidArgumentError)
    for x, future in zip(inputs[::9], futures[::9], strict=True):
        assert_close(future.result(), layer_norm(x))
    assert isinstance(stream.layer_norm(X).exception(), kc.CancelledError)
    assert server.metric("kiln_requests_total", method="Stream", code="OK") >= 101


def test_a_stream_ends_with_its_server(serve):
    server = serve()
    with kc.Client(server.address) as client, client.stream() as stream:
        stream.layer_norm(X).result(PATIENCE)
        server.stop()
        assert isinstance(stream.layer_norm(X).exception(PATIENCE), kc.UnavailableError)


def test_asyncio_has_the_same_calls(server):
    client = kc.AsyncClient(server.address, timeout=PATIENCE)

    async def calls():
        answers = await asyncio.gather(*(client.layer_norm(X + i) for i in range(20)))
        for y in answers:
            assert_close(y, layer_norm(X))
        with pytest.raises(kc.NotFoundError, match="absent"):
            await client.infer("absent", x=X)
        assert await client.ready()
        assert "zoo" in [model.name for model in await client.models()]

    async def streamed():
        async with client, client.stream() as stream:
            expected = await client.infer("layer_norm", X.tolist())
            y, result = await asyncio.gather(stream.layer_norm(X), stream.infer("layer_norm", X))
            assert_close(y, layer_norm(X))
            assert np.array_equal(result["y"], expected["y"])
        with pytest.raises(kc.CancelledError, match="closed"):
            await client.layer_norm(X)

    # In two event loops, as a client that a module makes may be.
    asyncio.run(calls())
    asyncio.run(streamed())


def test_a_list_of_arrays_keeps_their_type(client):
    codes = np.int8([[1, 100]])
    signed = client.dequantize(codes, x_min=-1, x_max=1)
    assert np.array_equal(client.dequantize(list(codes), x_min=-1, x_max=1), signed)
    assert client.layer_norm(list(X.astype(ml_dtypes.bfloat16))).dtype == ml_dtypes.bfloat16


def test_an_argument_of_the_wrong_kind_is_named(client, server):
    with pytest.raises(kc.InvalidArgumentError, match="by name"):
        client.execute("layer_norm", X)
    with pytest.raises(kc.InvalidArgumentError, match="authorities=PATH"):
        kc.Client(server.address, tls="ca.pem")


def test_an_async_stream_answers_the_requests_that_first_describe_their_model(server):
    async def main():
        async with kc.AsyncClient(server.address, timeout=PATIENCE) as client:
            async with client.stream() as stream:
                tasks = [asyncio.create_task(stream.infer("layer_norm", X)) for _ in range(40)]
            return await asyncio.gather(*tasks)

    assert [result["y"].shape for result in asyncio.run(main())] == [X.shape] * 40


def test_closing_a_client_ends_the_wait_for_readiness(tmp_path):
    client = kc.Client(f"unix:{tmp_path}/absent", timeout=PATIENCE)
    # Closes it between two polls.
    send = client._connection.send

    def close_and_send(*arguments):
        client.close()
        return send(*arguments)

    client._connection.send = close_and_send
    with pytest.raises(kc.CancelledError, match="closed"):
        client.ready(wait_for_ready=True)


def test_closing_an_async_client_fails_its_calls_without_cancelling_their_tasks(tmp_path):
    async def main():
        async with kc.AsyncClient(f"unix:{tmp_path}/absent", timeout=PATIENCE) as client:
            task = asyncio.create_task(client.layer_norm(X, wait_for_ready=True))
            await asyncio.sleep(0)
        await asyncio.wait([task])
        return task

    assert isinstance(asyncio.run(main()).exception(), kc.CancelledError)
