"""Each bad request gets its status and a message that names the cause; the server carries on."""

import numpy as np
import pytest
from kiln_testing.protocol import execute_request, inference_pb2, models_pb2, refused, tensor_pb2
from kiln_testing.reference import (
    assert_close,
    dequantize,
    layer_norm,
    quantized,
    quantized_batch_norm,
    quantized_weights,
)

X = np.arange(16, dtype=np.float32).reshape(2, 8) ** 2
LAYER_NORM = "layer_norm {}"
QUANTIZED = "quantized_batch_norm {{ variance_epsilon: 0.001 scale_after_normalization: true {} }}"
MODES = ["mode: ACCURATE", "mode: TENSORFLOW"]
CONV_INPUTS = {"x": np.ones((1, 4, 3), np.float32), "weight": np.ones((4, 2, 3), np.float32)}


@pytest.fixture(autouse=True)
def server_carries_on(server):
    yield
    assert_close(server.execute(LAYER_NORM, {"x": X})["y"], layer_norm(X))
    assert server.health() == "SERVING"


def raw(shape, size, dtype="FP32"):
    return tensor_pb2.Tensor(dtype=dtype, shape=shape, data=bytes(size))


def quantized_inputs(rng, shape=(1, 2, 3, 4)):
    return quantized("t", rng.integers(0, 256, shape), -4, 6) | quantized_weights(rng, shape[-1])


BAD_TENSORS = {
    "wrong shape": ({"x": X, "gamma": np.ones(5, np.float32)}, ["gamma", "5", "[2, 8]"]),
    "wrong rank": ({"x": X, "gamma": X}, ["gamma", "[2, 8]"]),
    "no axis": ({"x": 1.0}, ["x", "[]"]),
    "wrong type": ({"x": X.astype(np.int32)}, ["x", "INT32", "FP32"]),
    "wrong weight type": ({"x": X, "beta": np.ones(8, np.uint8)}, ["beta", "UINT8"]),
    "no type": ({"x": raw([2], 8, dtype=0)}, ['"x"', "dtype"]),
    "unknown type": ({"x": raw([2], 8, dtype=99)}, ['"x"', "99"]),
    "too few bytes": ({"x": raw([2, 8], 63)}, ['"x"', "64", "63"]),
    "too many bytes": ({"x": raw([2, 8], 68)}, ['"x"', "64", "68"]),
    "no bytes": ({"x": raw([1 << 40, 8], 0)}, ['"x"', "bytes"]),
    "negative size": ({"x": raw([-2, -8], 64)}, ['"x"', "[-2, -8]"]),
    "elements overflow": ({"x": raw([1 << 32, 1 << 32], 0)}, ['"x"', "4294967296"]),
    "bytes overflow": ({"x": raw([1 << 61, 2], 0)}, ['"x"', str(1 << 61)]),
    "overflow behind a 0": ({"x": raw([0, 1 << 62, 8], 0)}, ['"x"', str(1 << 62)]),
    "missing": ({"gamma": X[0]}, ["x is missing"]),
    "none": ({}, ["x is missing"]),
    "unknown": ({"x": X, "gama": X[0]}, ['"gama"', "gamma"]),
    "name with a line break": ({"x": X, "a\nb": X}, ['"a\\x0ab"']),
    "very long name": ({"x": X, "é" * 50_000: X}, ["unknown tensor", "ééé"]),
}


@pytest.mark.parametrize(("inputs", "parts"), BAD_TENSORS.values(), ids=BAD_TENSORS)
def test_bad_tensors_are_refused(server, inputs, parts):
    with refused("INVALID_ARGUMENT", *parts):
        server.execute(LAYER_NORM, inputs)


def test_a_tensor_sent_twice_is_refused(server):
    request = execute_request(LAYER_NORM, {"x": X})
    request.inputs.append(request.inputs[0])
    with refused("INVALID_ARGUMENT", "x", "twice"):
        server.inference.Execute(request)


def test_an_unknown_output_is_refused(server):
    with refused("INVALID_ARGUMENT", '"z"', "y"):
        server.inference.Execute(execute_request(LAYER_NORM, {"x": X}, outputs=["z"]))


def test_a_request_without_an_op_is_refused(server):
    with refused("INVALID_ARGUMENT", "no op"):
        server.inference.Execute(inference_pb2.ExecuteRequest())


def test_an_attribute_from_a_newer_client_is_refused_not_ignored(server):
    request = execute_request(LAYER_NORM, {"x": X})
    request.op.layer_norm.MergeFromString(b"\xa0\x06\x01")  # Field 100 is 1.
    with refused("UNIMPLEMENTED", "LayerNorm", "100"):
        server.inference.Execute(request)


def test_bytes_that_are_no_request_are_refused(server):
    cut_short = execute_request(LAYER_NORM, {"x": X}).SerializeToString()[:-5]
    with refused("INVALID_ARGUMENT", "ExecuteRequest"):
        server.channel.unary_unary("/kiln.v1.Inference/Execute")(cut_short)


def test_an_unknown_method_is_refused(server):
    with refused("UNIMPLEMENTED", "Exec"):
        server.channel.unary_unary("/kiln.v1.Inference/Exec")(b"")


BAD_RANGES = {
    "min above max": ({"t_min": 2.0, "t_max": 1.0}, ["t_min", "above", "t_max"]),
    "weight's min above max": ({"m_min": 2.0, "m_max": 1.0}, ["m_min", "above", "m_max"]),
    "infinite": ({"t_max": np.inf}, ["t_max", "finite"]),
    "NaN": ({"gamma_min": np.nan}, ["gamma_min", "finite"]),
    "not one number": ({"t_min": [1.0, 2.0]}, ["t_min", "[2]"]),
    "negative variance": (quantized("v", [9, 0, 9, 9], -1, 100), ["variance", "epsilon", "v[1]"]),
    "wrong depth": (quantized("beta", [1, 2, 3], 0, 1), ["beta", "3", "4"]),
    "not quantized": ({"t": np.ones((1, 2, 3, 4), np.float32)}, ["t ", "UINT8", "FP32"]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("changes", "parts"), BAD_RANGES.values(), ids=BAD_RANGES)
def test_bad_quantized_inputs_are_refused(server, rng, mode, changes, parts):
    with refused("INVALID_ARGUMENT", *parts):
        server.execute(QUANTIZED.format(mode), quantized_inputs(rng) | changes)


@pytest.mark.parametrize("mode", MODES)
def test_variance_plus_epsilon_of_exactly_zero_is_refused(server, rng, mode):
    inputs = quantized_inputs(rng) | quantized("v", [0, 1, 2, 3], 0, 1)
    with refused("INVALID_ARGUMENT", "variance", "epsilon", "above 0"):
        server.execute(QUANTIZED.format(mode).replace("0.001", "0"), inputs)


def test_a_required_attribute_has_no_default(server, rng):
    with refused("INVALID_ARGUMENT", "variance_epsilon"):
        server.execute(
            "quantized_batch_norm { scale_after_normalization: true }", quantized_inputs(rng)
        )


def test_another_device_is_unimplemented_by_name(server, rng):
    inputs = quantized_inputs(rng)
    assert "result" in server.execute(QUANTIZED.format('target_device_name: "/cpu:0"'), inputs)
    with refused("UNIMPLEMENTED", "/device:GPU:0"):
        server.execute(QUANTIZED.format('target_device_name: "/device:GPU:0"'), inputs)


@pytest.mark.parametrize("epsilon", ["-1", "nan"])
@pytest.mark.parametrize(
    "op", ["layer_norm {", "rms_norm {", "instance_norm {", "group_norm { num_groups: 2"]
)
def test_a_negative_or_nan_epsilon_is_refused(server, op, epsilon):
    with refused("INVALID_ARGUMENT", "epsilon", epsilon):
        server.execute(f"{op} epsilon: {epsilon} }}", {"x": CONV_INPUTS["x"]})


@pytest.mark.parametrize("groups", [0, 3])
def test_groups_must_divide_the_channels(server, groups):
    with refused("INVALID_ARGUMENT", "num_groups", str(groups)):
        server.execute(f"group_norm {{ num_groups: {groups} }}", {"x": CONV_INPUTS["x"]})


@pytest.mark.parametrize(
    "attribute", ["stride: 0", "dilation: 0", "groups: 0", "groups: 3", "padding: -1", "padding: 9"]
)
def test_bad_convolution_options_are_refused(server, attribute):
    with refused("INVALID_ARGUMENT", *attribute.split(": ")):
        server.execute(f"conv_transpose1d {{ {attribute} }}", CONV_INPUTS)


def test_a_tiny_input_may_not_expand_past_the_output_limit(server):
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes"):
        server.execute("conv_transpose1d { stride: 1000000000 }", CONV_INPUTS)


def test_an_output_length_that_overflows_is_refused(server):
    with refused("INVALID_ARGUMENT", "conv_transpose1d"):
        server.execute(f"conv_transpose1d {{ stride: {1 << 62} }}", CONV_INPUTS)


def test_an_unknown_model_is_not_found(server):
    with refused("NOT_FOUND", '"layernorm"', "layer_norm"):
        server.infer("layernorm", {"x": X})
    with refused("NOT_FOUND", '"layernorm"'):
        server.execute(LAYER_NORM, {"x": X}, "layernorm:.")
    with refused("NOT_FOUND", '"layernorm"'):
        server.models.Describe(models_pb2.DescribeRequest(model="layernorm"))


def test_an_unknown_version_is_not_found(server):
    with refused("NOT_FOUND", "version 7"):
        server.infer("layer_norm", {"x": X}, version=7)


def test_an_unknown_path_is_not_found(server):
    with refused("NOT_FOUND", '"no.such.path"'):
        server.execute(LAYER_NORM, {"x": X}, "zoo:no.such.path")


BAD_MODEL_INPUTS = {
    "shape": ({"x": X[:, :4]}, ['"x"', "[-1, 8]", "[2, 4]"]),
    "type": ({"x": X.astype(np.float64)}, ['"x"', "FP32", "FP64"]),
    "missing": ({}, ['"x"', "missing"]),
    "unknown": ({"x": X, "mask": X}, ['"mask"']),
}


@pytest.mark.parametrize(("inputs", "parts"), BAD_MODEL_INPUTS.values(), ids=BAD_MODEL_INPUTS)
def test_a_model_takes_only_the_inputs_that_it_declares(server, inputs, parts):
    with refused("INVALID_ARGUMENT", *parts):
        server.infer("layer_norm", inputs)


def test_an_empty_batch_gives_an_empty_result(server, rng):
    assert server.execute(LAYER_NORM, {"x": X[:0]})["y"].shape == (0, 8)
    assert server.infer("layer_norm", {"x": X[:0]})["y"].shape == (0, 8)
    for mode in MODES:
        outputs = server.execute(QUANTIZED.format(mode), quantized_inputs(rng, (0, 2, 3, 4)))
        assert outputs["result"].shape == (0, 2, 3, 4)
    empty = CONV_INPUTS | {"x": CONV_INPUTS["x"][:0]}
    assert server.execute("conv_transpose1d {}", empty)["y"].shape == (0, 2, 5)


@pytest.mark.parametrize("mode", MODES)
def test_depth_one_works(server, rng, mode):
    inputs = quantized_inputs(rng, (2, 3, 3, 1))
    expected = quantized_batch_norm(dequantize(inputs, "t"), inputs, 0.001)
    # TensorFlow's fixed point has 11 fractional bits.
    assert_close(
        dequantize(server.execute(QUANTIZED.format(mode), inputs), "result"), expected, 2e-3
    )


def test_a_nan_stays_in_its_row(server):
    x = np.tile(X, (20, 1))
    x[17, 3] = np.nan
    y = server.execute(LAYER_NORM, {"x": x})["y"]
    assert np.isnan(y[17]).all()
    assert_close(np.delete(y, 17, 0), layer_norm(np.delete(x, 17, 0)))
