"""The kiln command with a real server: op, infer, models and health."""

import json
import re
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kiln_testing.programs import assert_failed, kiln, run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import assert_close, conv_transpose1d, layer_norm, write_shift_model

X = [[1, 2, 4, 8, 16, 32, 64, 128]]


def printed(finished):
    """The tensors that the command printed, by name."""
    _, *parts = re.split(r"^(\w+): .*\n", succeeded(finished), flags=re.MULTILINE)
    return {name: json.loads(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


@pytest.fixture
def nobody():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_op_prints_every_output(server):
    op = "layer_norm { epsilon: 0.5 prop_kind: FORWARD_TRAINING }"
    outputs = printed(server.kiln("op", op, f"x={X}", f"beta={X[0]}"))
    assert list(outputs) == ["y", "mean", "variance"]
    assert_close(outputs["y"], layer_norm(X, beta=X[0], epsilon=0.5))


def test_op_gives_tensorflows_own_example_from_json(server):
    op = """quantized_batch_norm {
        variance_epsilon: 0.001 scale_after_normalization: false mode: TENSORFLOW
    }"""
    tensors = {
        "t": ([[[[129, 132], [130, 133], [127, 124]]]], -128, 127),
        "m": ([128, 255], 0, 20),
        "v": ([64, 128], 0, 1),
        "beta": ([26, 153], 0, 1),
        "gamma": ([0, 0], 0, 1),
    }
    arguments = [
        f"{name}{suffix}={value}"
        for name, triple in tensors.items()
        for suffix, value in zip(["", "_min", "_max"], triple, strict=True)
    ]
    assert printed(server.kiln("op", op, *arguments)) == {
        "result": [[[[-36670, -44975], [-32590, -42087], [-44830, -68079]]]],
        "result_min": -(2**20),
        "result_max": 2**20,
    }


def test_op_runs_burns_json_options(server, tmp_path, rng):
    x, weight = rng.standard_normal((2, 4, 4, 5), np.float32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", weight)
    options = '{"stride":[3],"padding":[1],"padding_out":[2],"dilation":[2],"groups":2}'
    succeeded(server.kiln("op", options, "x=x.npy", "weight=w.npy", "--out", "a/b", cwd=tmp_path))
    assert_close(np.load(tmp_path / "a/b/y.npy"), conv_transpose1d(x, weight, 3, 1, 2, 2, 2))


def test_infer_gives_json_the_type_that_the_model_declares(serve, tmp_path):
    (tmp_path / "model.pbtxt").write_text("""
        format: 1
        input { name: "x" dtype: FP16 shape: [-1, 8] axes: ["batch", ""] }
        output { name: "y" }
        node { name: "y" op { layer_norm {} } }
    """)
    server = serve("--models", tmp_path)
    finished = server.kiln("infer", tmp_path.name, f"x={X}")
    assert finished.stdout.startswith("y: FP16 [1, 8]\n")
    assert_close(printed(finished)["y"], layer_norm(X), 2**-10)
    assert re.search(r"x +FP16 +\[batch=-1, 8\]", succeeded(server.kiln("models", tmp_path.name)))


def test_the_call_that_dev_serve_prints_works_when_pasted(serve):
    server = serve(command=[ROOT / "dev", "serve"])
    call = server.wait_for_log(r"(?m)^ +(.*/kiln infer .*)$")[1]
    outputs = printed(run("bash", "-c", call, env={"KILN_ADDRESS": server.address}))
    x = json.loads(shlex.split(call)[-1].removeprefix("x="))
    assert_close(np.float32(outputs["y"]), server.infer("layer_norm", {"x": x})["y"], 0)
    token_flag = shlex.split(server.wait_for_log(r"--token-file .*")[0])
    assert "READY" in succeeded(server.kiln("load", "layer_norm", *token_flag))


def test_a_refusal_is_one_line_with_the_servers_message_and_status(server):
    assert_failed(
        server.kiln("op", "layer_norm {}", f"x={X}", "gamma=[1]"), "gamma", "INVALID_ARGUMENT"
    )
    assert_failed(server.kiln("infer", "absent", f"x={X}"), '"absent"', "NOT_FOUND")
    assert_failed(server.kiln("infer", "layer_norm", "--model-version", 9, f"x={X}"), "version 9")
    assert_failed(server.kiln("models", "absent"), '"absent"', "layer_norm")


def test_models_shows_each_versions_state_and_why_it_failed(serve, tmp_path):
    write_shift_model(tmp_path / "shift/1", 1)
    write_shift_model(tmp_path / "shift/2", 2, "format: 1\nnodes {}")
    write_shift_model(tmp_path / "weights", 1, None)
    server = serve("--models", tmp_path)
    heading, *rows = [line.split(None, 5) for line in succeeded(server.kiln("models")).splitlines()]
    assert heading == ["NAME", "VERSION", "STATE", "OFFERS", "MEMORY", "ERROR"]
    assert [row[:4] for row in rows] == [
        ["shift", "1", "READY", "graph"],
        ["shift", "2", "FAILED", "-"],
        ["weights", "1", "READY", "modules"],
    ]
    assert re.search(r'model.pbtxt: line 2.*"nodes"', rows[1][5])
    failed = json.loads(succeeded(server.kiln("models", "--json")))["models"][1]
    assert (failed["version"], failed["state"], failed["error"]) == (2, "FAILED", rows[1][5])
    assert re.search(r"norm.beta +FP32 +\[4\]", succeeded(server.kiln("models", "weights")))
    described = json.loads(succeeded(server.kiln("models", "shift", "--json")))
    assert described["outputs"][0]["shape"] == [-1, 4]


def test_health_fails_unless_the_server_is_ready(server, serve, nobody, tmp_path):
    assert succeeded(server.kiln("health")) == "ready\n"
    assert_failed(kiln("health", "--address", nobody), nobody, "refused")
    unready = serve("--models", write_shift_model(tmp_path, 1, "broken"))
    assert_failed(unready.kiln("health"), "not ready")
    assert_failed(unready.kiln("health", "--wait", "--timeout", "0.2"), unready.address)


def test_health_can_wait_for_a_server_to_start(serve, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s')}/kiln.sock"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(kiln, "health", "--wait", "--address", address)
        assert_failed(kiln("health", "--wait", "--timeout", "200ms", "--address", address), address)
        assert not waiting.done()
        serve("--address", address)
        succeeded(waiting.result())


def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert_failed(
            kiln("models", "--address", address, "--timeout", 0.1), address, "--timeout 0.1"
        )


def test_the_address_comes_from_the_environment_unless_a_flag_gives_it(server, nobody):
    succeeded(kiln("health", env={"KILN_ADDRESS": server.address}))
    succeeded(kiln("health", "--address", server.address, env={"KILN_ADDRESS": nobody}))
    succeeded(kiln("--address", server.address, "health", env={"KILN_ADDRESS": nobody}))


def test_a_loopback_server_is_not_reached_through_a_proxy(server, nobody):
    succeeded(server.kiln("health", env={"https_proxy": f"http://{nobody}"}))


BAD_USAGE = [
    ([], "infer"),
    (["serve"], '"serve"'),
    (["op"], "kiln op --help"),
    (["op", "layer_norm", "x=[1,", "2]"], "quotes"),
    (["op", "layer_norm", "--weights", "zoo"], "MODEL:PATH"),
    (["op", "layer_norm", "--model-version", "2"], "--weights"),
    (["infer", "layer_norm", "--model-version", "new"], "--model-version"),
    (["health", "--timeout", "-1"], "--timeout"),
    (["health", "--tls-ca", ""], "--tls-ca: the value is empty"),
    (["--token-file", "", "health"], "--token-file: the value is empty"),
    (["infer", "layer_norm", "--model-version", ""], "--model-version: the value is empty"),
    (["health", "--verbose"], "--verbose"),
    (["health", "models"], "models"),
]


@pytest.mark.parametrize(("arguments", "part"), BAD_USAGE, ids=str)
def test_bad_usage_is_one_line(server, arguments, part):
    assert_failed(server.kiln(*arguments), part)


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  ([a-z]+)  ", succeeded(kiln("--help")), re.MULTILINE)
    assert {"op", "infer", "models", "health", "inspect", "upload"} <= set(commands)
    for command in commands:
        assert f"\n  kiln {command} " in succeeded(kiln(command, "--help"))
