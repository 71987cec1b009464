"""What the kiln command sends and what it makes of a reply, with a server that echoes."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import text_format
from kiln_testing.programs import assert_failed, kiln, succeeded
from kiln_testing.protocol import (
    inference_pb2,
    inference_pb2_grpc,
    op_pb2,
    tensor_pb2,
    to_array,
    to_message,
)


class Echo(inference_pb2_grpc.InferenceServicer):
    """Keeps the request, and answers with `outputs` or else with its inputs."""

    def __init__(self, folder):
        self.folder = folder
        self.address = self.request = self.outputs = None

    def Execute(self, request, context):
        self.request = request
        return inference_pb2.ExecuteResponse(outputs=self.outputs or request.inputs)

    def op(self, *arguments, **options):
        return kiln("op", "--address", self.address, *arguments, cwd=self.folder, **options)

    def sent(self, argument, op="layer_norm"):
        finished = self.op(op, argument)
        assert (finished.returncode, finished.stderr) == (0, "")
        return to_array(self.request.inputs[0])


@pytest.fixture
def echo(tmp_path):
    service = Echo(tmp_path)
    server = grpc.server(ThreadPoolExecutor(1))
    inference_pb2_grpc.add_InferenceServicer_to_server(service, server)
    service.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield service
    server.stop(None).wait()


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7
SAVED_ARRAYS = {
    "plain": (CUBE, None),
    "transposed": (CUBE.T, None),
    "big-endian": (CUBE.astype(">f4"), None),
    "both": (np.asfortranarray(CUBE.astype(">f2")), None),
    "version 2": (CUBE, (2, 0)),
    "version 3": (CUBE, (3, 0)),
    "scalar": (np.array(2.5, np.float32), None),
    "empty": (CUBE[:, :0], None),
}


@pytest.mark.parametrize(("array", "version"), SAVED_ARRAYS.values(), ids=SAVED_ARRAYS)
def test_npy_files_are_read_however_numpy_saved_them(echo, array, version):
    (echo.folder / "x.npy").write_bytes(npy(array, version=version))
    assert_same(echo.sent("x=x.npy"), array.astype(array.dtype.newbyteorder("=")))


def test_every_type_is_written_as_numpy_writes_it_and_printed_exactly(echo, rng):
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]:
        dtype = np.dtype(code)
        array = np.frombuffer(rng.bytes(60 * dtype.itemsize), dtype).reshape(3, 4, 5)
        array = array.view(np.uint8) > 127 if code == "b1" else np.nan_to_num(array)
        name = tensor_pb2.DataType.Name(to_message("", array).dtype)
        np.save(echo.folder / "in.npy", array)
        succeeded(echo.op("layer_norm", f"x:{name}=in.npy", "--out", "out"))
        assert (echo.folder / "out/x.npy").read_bytes() == npy(array)
        heading, text = succeeded(echo.op("layer_norm", f"x:{name}=in.npy")).split("\n", 1)
        assert heading == f"x: {name} [3, 4, 5]"
        assert_same(np.array(json.loads(text), dtype), array)
        assert_same(echo.sent(f"x:{name}={text}"), array)


def test_numbers_that_json_lacks_survive_printing(echo):
    text = '["NaN", "Infinity", "-Infinity", -0.0]'
    assert succeeded(echo.op("layer_norm", f"x={text}")) == f"x: FP32 [4]\n{text}\n"
    assert echo.request.inputs[0].data == np.float32([np.nan, np.inf, -np.inf, -0.0]).tobytes()


def test_json_is_fp32_unless_the_op_fixes_another_type(echo):
    quantized = "quantized_batch_norm"
    assert_same(echo.sent("x=[[1, 2.5], [-3e2, 0]]"), np.float32([[1, 2.5], [-300, 0]]))
    assert_same(echo.sent("x=[[], []]"), np.zeros((2, 0), np.float32))
    assert_same(echo.sent("t_min=-1", quantized), np.float32(-1))
    assert_same(echo.sent("gamma=[0, 255]", quantized), np.uint8([0, 255]))
    assert_same(echo.sent("gamma:int8=[-128]", quantized), np.int8([-128]))
    assert_same(echo.sent("x=[7]", "dequantize"), np.uint8([7]))
    assert_same(echo.sent("starts=[7]", "attention"), np.int64([7]))


def test_a_json_file_saved_on_windows_is_read(echo):
    (echo.folder / "X.JSON").write_bytes(b"\xef\xbb\xbf[\r\n\t[1, 2],\r\n\t[3, 4]\r\n]\r\n")
    assert_same(echo.sent("x=X.JSON"), np.float32([[1, 2], [3, 4]]))


def test_a_value_may_come_down_a_pipe(echo):
    succeeded(
        echo.op("layer_norm", "x=/dev/stdin", input=npy(CUBE).decode("latin1"), encoding="latin1")
    )
    assert_same(to_array(echo.request.inputs[0]), CUBE)
    succeeded(echo.op("layer_norm", "x=/dev/stdin", input="[1, 2]\n"))
    assert_same(to_array(echo.request.inputs[0]), np.float32([1, 2]))


def test_float64_is_narrowed_with_a_warning_only_if_that_rounds(echo):
    np.save(echo.folder / "exact.npy", [0.5, np.nan])
    np.save(echo.folder / "tenth.npy", [0.1])
    assert_same(echo.sent("x=exact.npy"), np.float32([0.5, np.nan]))
    assert_same(echo.sent("x:FP32=tenth.npy"), np.float32([0.1]))
    finished = echo.op("layer_norm", "x=tenth.npy")
    assert finished.returncode == 0
    assert "warning: x was rounded from FP64 to FP32" in finished.stderr


def test_bfloat16_is_sent_as_such_and_saved_as_float32(echo):
    succeeded(echo.op("layer_norm", "x:BF16=[1, 3.14159]", "--out", "."))
    assert echo.request.inputs[0].data == b"\x80\x3f\x49\x40"
    assert_same(np.load(echo.folder / "x.npy"), np.float32([1, 3.140625]))


BAD_ARGUMENTS = {
    "x": ["NAME=VALUE"],
    "x=": ["NAME=VALUE"],
    "x=[[1, 2], [3]]": ["x: at [1]", "ragged"],
    "x=[1, [2]]": ["x: at [1]", "expected a number"],
    "x=[1, null]": ["x: at [1]", "null"],
    "x=[1 2]": ["x:", "JSON"],
    "x=[NaN]": ['"NaN"', "quotes"],
    "x=1,5": ["x:", "JSON"],
    "x=[1e39]": ["too large for FP32"],
    "x:FP16=70000": ["too large for FP16"],
    "x:UINT8=[1, 256]": ["at [1]", "0 to 255", "256"],
    "x:INT32=1.5": ["whole numbers", "1.5"],
    "x:float=1": ['"float"', "FP32"],
    "x=absent.npy": ["absent.npy", "No such file"],
    "x=.": ["directory"],
    "x=" + "[" * 50_000 + "]" * 50_000: ["nested"],
}


@pytest.mark.parametrize(("argument", "parts"), BAD_ARGUMENTS.items(), ids=lambda it: str(it)[:20])
def test_a_bad_value_is_named_and_nothing_is_sent(echo, argument, parts):
    assert_failed(echo.op("layer_norm", argument), *parts)
    assert echo.request is None


BAD_FILES = {
    "empty": (b"", "empty"),
    "cut in its header": (npy(CUBE)[:40], "truncated"),
    "cut in its data": (npy(CUBE)[:-1], "truncated"),
    "two arrays": (npy(CUBE) * 2, "more than one"),
    "npz": (b"PK\3\4", ".npz"),
    "complex": (npy(CUBE.astype(np.complex64)), "<c8"),
    "pickle": (npy(np.array([{}]), allow_pickle=True), "|O"),
    "fields": (npy(np.zeros(2, [("a", "f4")])), "plain array"),
    "huge": (
        npy(CUBE).replace(b"(2, 3, 4), }" + b" " * 12, b"(2, 3, 4000000000000), }"),
        "truncated",
    ),
}


@pytest.mark.parametrize(("content", "part"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named(echo, content, part):
    (echo.folder / "in.npy").write_bytes(content)
    assert_failed(echo.op("layer_norm", "x=in.npy"), "in.npy", part)


BURN_OPTIONS = {"stride": [2], "padding": [0], "padding_out": [1], "dilation": [3], "groups": 4}
BURN_JSON = json.dumps(BURN_OPTIONS)
CONVOLUTION = "conv_transpose1d { stride: 2 padding: 0 padding_out: 1 dilation: 3 groups: 4 }"
SPELLINGS = {
    "text": [CONVOLUTION],
    "options alone": [BURN_JSON],
    "after the name": [f"conv_transpose1d {BURN_JSON}"],
    "in braces": [f"conv_transpose1d {{ {BURN_JSON} }}"],
    "as their own argument": ["conv_transpose1d", BURN_JSON],
    "under the name": [json.dumps({"conv_transpose1d": BURN_OPTIONS})],
    "a file": ["options.json"],
    "a file after the name": ["conv_transpose1d", "options.json"],
    "without arrays": [BURN_JSON.replace("[", "").replace("]", "")],
}


@pytest.mark.parametrize("arguments", SPELLINGS.values(), ids=SPELLINGS)
def test_burns_json_options_are_the_same_op_as_the_text(echo, arguments):
    saved = json.dumps(BURN_OPTIONS, indent=2).replace("\n", "\r\n")
    (echo.folder / "options.json").write_bytes(saved.encode("utf-8-sig"))
    succeeded(echo.op(*arguments, "x=1"))
    assert echo.request.op == text_format.Parse(CONVOLUTION, op_pb2.Op())
    assert [tensor.name for tensor in echo.request.inputs] == ["x"]


def test_an_attribute_that_is_a_message_nests(echo):
    text = "attention { rotary {} relative { buckets: T5 } }"
    for op in (text, 'attention {"rotary": {}, "relative": {"buckets": "T5"}}'):
        succeeded(echo.op(op, "query=1"))
        assert echo.request.op == text_format.Parse(text, op_pb2.Op())


BAD_OPS = {
    "layernorm {}": ['"layernorm"', "layer_norm"],
    "layer_norm { eps: 1 }": ['"eps"', "epsilon"],
    "layer_norm { epsilon: small }": ["small"],
    "layer_norm {": ["layer_norm"],
    "layer_norm {} rms_norm {}": ["rms_norm"],
    "": ["empty"],
    '{"stride": [2, 2]}': ["stride takes one value"],
    '{"stride": []}': ["stride takes one value"],
    '{"stride": [1.5]}': ["stride", "1.5"],
    '{"stride": [null]}': ["stride", "null"],
    '{"stride": [18446744073709551615]}': ["stride", "18446744073709551615"],
    '{"strides": [2]}': ['"strides"', "padding_out"],
    '{"stride": [2], "stride": [3]}': ['"stride"', "twice"],
    '{"stride": [2],}': ["not valid JSON"],
    'attention {"rotary": {"base": 1}}': ['rotary: "base" is unknown', "theta"],
}


@pytest.mark.parametrize(("op", "parts"), BAD_OPS.items(), ids=BAD_OPS)
def test_a_bad_op_is_named_and_nothing_is_sent(echo, op, parts):
    assert_failed(echo.op(op, "x=1"), *parts)
    assert echo.request is None


def test_a_json_file_at_fault_is_named(echo):
    (echo.folder / "cut.json").write_text(BURN_JSON[:-9])
    assert_failed(echo.op("cut.json"), "cut.json", "JSON")
    assert_failed(echo.op("layer_norm", "x=cut.json"), "x: cut.json", "JSON")


def test_the_flags_reach_the_request(echo):
    flags = ["--weights", "m:layers.0", "--model-version", 3, "--outputs", "b,a"]
    succeeded(echo.op("layer_norm", *flags, "x=1"))
    weights = echo.request.weights
    assert (weights.model, weights.path, weights.version) == ("m", "layers.0", 3)
    assert echo.request.outputs == ["b", "a"]


def test_an_outputs_name_cannot_leave_the_folder(echo):
    echo.outputs = [to_message("../y", CUBE)]
    succeeded(echo.op("layer_norm", "--out", "out"))
    assert [path.name for path in echo.folder.rglob("*.npy")] == ["..%2Fy.npy"]


def test_a_reply_of_the_wrong_size_writes_nothing(echo):
    short = tensor_pb2.Tensor(name="b", dtype="FP32", shape=[100], data=b"1234")
    echo.outputs = [to_message("a", CUBE), short]
    assert_failed(echo.op("layer_norm", "--out", "."), '"b"', "400")
    assert_failed(echo.op("layer_norm"), '"b"', "400")
    assert list(echo.folder.iterdir()) == []


def test_results_that_cannot_be_written_are_a_failure(echo):
    (echo.folder / "taken").write_text("precious")
    assert_failed(echo.op("layer_norm", "x=1", "--out", "taken"), "taken")
    assert (echo.folder / "taken").read_text() == "precious"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert_failed(echo.op("layer_norm", "x=1", stdout=full), "standard output")
