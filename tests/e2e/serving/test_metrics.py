"""What /metrics tells of the calls."""

import re

import numpy as np
from kiln_testing.programs import EXAMPLES, eventually, kiln, succeeded
from kiln_testing.protocol import execute_request, models_pb2, refused
from kiln_testing.reference import quantized, quantized_weights

X = np.arange(16, dtype=np.float32).reshape(2, 8)


def test_calls_are_counted_by_method_op_model_and_status(serve):
    server = serve("--models", EXAMPLES)
    for _ in range(3):
        server.execute("layer_norm {}", {"x": X})
    server.infer("layer_norm", {"x": X})
    server.models.List(models_pb2.ListRequest())
    with refused("INVALID_ARGUMENT"):
        server.execute("rms_norm {}", {})
    with refused("INVALID_ARGUMENT"):
        server.infer("layer_norm", {})

    def count(**labels):
        return server.metric("kiln_requests_total", **labels)

    assert count(method="Execute", op="layer_norm", code="OK") == 3
    assert count(method="Execute", op="rms_norm", code="INVALID_ARGUMENT") == 1
    assert count(method="Infer", model="layer_norm", code="OK") == 1
    assert count(method="Infer", model="layer_norm", code="INVALID_ARGUMENT") == 1
    assert count(method="List", code="OK") == 1
    assert count() == 7


def test_a_call_adds_its_times_and_bytes(serve):
    server = serve()
    request = execute_request("layer_norm {}", {"x": X})
    response = server.inference.Execute(request)
    seconds = {}
    for part in ("request", "queue", "compute"):
        name = f"kiln_{part}_duration_seconds"
        assert server.metric(f"{name}_count", op="layer_norm") == 1
        bounds = re.findall(rf'^{name}_bucket{{.*le="([^"]+)"', server.scrape(), re.MULTILINE)
        assert min(map(float, bounds)) == 1e-5
        seconds[part] = server.metric(f"{name}_sum")
    assert 0 < seconds["queue"] + seconds["compute"] <= seconds["request"]
    assert server.metric("kiln_request_bytes_total") == request.ByteSize()
    assert server.metric("kiln_response_bytes_total") == response.ByteSize()


def test_the_build_and_the_instruction_set_are_told(serve):
    server = serve(env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    version = succeeded(kiln("--version")).split()[1]
    assert server.metric("kiln_build_info", version=version) == 1
    assert re.search(
        r'^kiln_build_info{.*isa="avx2"', server.scrape(), re.MULTILINE | re.IGNORECASE
    )


def test_a_callers_text_never_becomes_a_label(serve):
    server = serve("--models", EXAMPLES)
    with refused("NOT_FOUND"):
        server.infer("invented", {"x": X}, id="invented")
    with refused("NOT_FOUND"):
        server.execute("layer_norm {}", {"x": X}, "invented:.")
    with refused("NOT_FOUND"):
        server.execute("layer_norm {}", {"x": X}, "zoo:invented")
    with refused("INVALID_ARGUMENT"):
        server.execute("layer_norm {}", {"invented": X})
    with refused("NOT_FOUND"):
        server.models.Describe(models_pb2.DescribeRequest(model="invented"))
    with refused("UNIMPLEMENTED"):
        server.channel.unary_unary("/invented/invented")(b"")
    assert server.metric("kiln_requests_total") == 6
    assert "invented" not in server.scrape()


def test_tensorflows_wrap_around_is_a_warning_and_a_metric(serve, rng):
    server = serve()
    op = """quantized_batch_norm {
        variance_epsilon: 0 scale_after_normalization: false mode: TENSORFLOW
    }"""
    weights = quantized_weights(rng, 2) | quantized("v", [255, 255], 0, 1)
    for largest, warnings in ((500, 0), (600, 1)):
        t = quantized("t", [[[[0, 255]]]], 0, largest)
        response = server.inference.Execute(execute_request(op, t | weights))
        assert len(response.warnings) == warnings
        assert server.metric("kiln_warnings_total", op="quantized_batch_norm") == warnings
    assert "512" in response.warnings[0]


def test_a_convolution_stopped_part_way_is_counted_as_a_refusal(serve):
    server = serve()
    ones = np.ones((1, 1, 1_000_000), np.float32)
    request = execute_request("conv_transpose1d {}", {"x": ones, "weight": ones})
    # A million million multiply-adds, which would take minutes.
    with refused("DEADLINE_EXCEEDED"):
        server.inference.Execute(request, timeout=2)
    eventually(lambda: server.metric("kiln_refusals_total") == 1)
