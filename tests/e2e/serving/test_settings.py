"""The server's addresses, flags, limits and thread budget."""

import os
import queue
import resource
import signal
import socket
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.programs import (
    BIN,
    PATIENCE,
    SERVER_DEFAULTS,
    assert_failed,
    eventually,
    kiln,
    run,
    succeeded,
)
from kiln_testing.protocol import execute_request, inference_pb2, models_pb2, refused
from kiln_testing.reference import assert_close, layer_norm, write_safetensors, write_shift_model

X = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2


def assert_serves(server):
    assert_close(server.execute("layer_norm {}", {"x": X})["y"], layer_norm(X))


def try_to_serve(*flags, **env):
    return run(BIN / "kiln-server", *flags, env=SERVER_DEFAULTS | env)


def test_without_models_it_serves_ops_alone(serve):
    server = serve()
    assert (server.health(), server.health("liveness")) == ("SERVING", "SERVING")
    assert not server.models.List(models_pb2.ListRequest()).models
    assert_serves(server)


@pytest.mark.parametrize("name", ["kiln.sock", "à b.sock"])
def test_it_serves_on_a_unix_socket(serve, tmp_path_factory, name):
    # A socket's path has at most 107 bytes, so not in a folder named after the test.
    path = tmp_path_factory.mktemp("s") / name
    server = serve("--address", f"unix:{path}")
    assert path.is_socket()
    assert_serves(server)
    assert succeeded(server.kiln("health")) == "ready\n"


def test_a_socket_is_replaced_only_once_its_server_has_died(serve, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s')}/kiln.sock"
    first = serve("--address", address)
    assert_failed(try_to_serve("--address", address), address, "in use")
    assert_serves(first)
    first.process.kill()
    first.wait()
    assert_serves(serve("--address", address))


def test_a_socket_is_removed_when_its_server_stops(serve, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "kiln.sock"
    server = serve("--address", f"unix:{path}")
    server.process.terminate()
    assert server.wait() == 0
    assert not path.exists()


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "localhost"])
def test_a_wildcard_or_a_name_takes_in_the_loopback_address(serve, host):
    port = serve("--address", f"{host}:0").address.rpartition(":")[2]
    assert succeeded(kiln("--address", f"127.0.0.1:{port}", "health")) == "ready\n"


def test_it_accepts_again_once_it_has_file_descriptors(serve):
    server = serve()
    host, _, port = server.address.rpartition(":")
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    with socket.create_connection((host, int(port)), PATIENCE) as waiting:
        server.wait_for_log("cannot accept a connection: Too many open files")
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        # The server's first frame of HTTP/2 is of type 4, SETTINGS.
        assert waiting.recv(4, socket.MSG_WAITALL)[3] == 4
    assert_serves(server)


def test_a_file_at_the_sockets_path_is_left_alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "notes.txt"
    path.write_text("precious")
    assert_failed(try_to_serve("--address", f"unix:{path}"), str(path))
    assert path.read_text() == "precious"


@pytest.mark.parametrize("flag", ["--address", "--metrics-address"])
def test_a_port_in_use_is_named(flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_failed(try_to_serve(flag, address), f"{flag} {address}", "in use")


def test_a_second_server_does_not_share_the_port(server):
    assert_failed(try_to_serve("--address", server.address), server.address, "in use")
    assert_serves(server)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--address", "9000"),
        ("--address", "127.0.0.1:65536"),
        ("--threads", "0"),
        ("--threads", "many"),
        ("--threads-per-request", "4096"),
        ("--max-request-bytes", "-1"),
        ("--max-request-bytes", "3 parsecs"),
        ("--read-timeout", "soon"),
        ("--modles", "x"),
    ],
)
def test_a_bad_flag_is_named(flag, value):
    assert_failed(try_to_serve(flag, value), flag)


@pytest.mark.parametrize("name", ["KILN_THREADS", "KILN_MAX_REQUEST_BYTES", "KILN_LOG_FORMAT"])
def test_a_bad_variable_is_not_ignored(name):
    assert_failed(try_to_serve(**{name: "many"}), name, "many")


def test_a_missing_models_path_is_named(tmp_path):
    assert_failed(try_to_serve("--models", tmp_path / "absent"), "absent", "No such file")


def test_settings_come_from_the_environment_unless_a_flag_is_given(serve, tmp_path):
    env = {"KILN_MODELS": write_shift_model(tmp_path / "shift", 3), "KILN_MAX_RANK": 1}
    server = serve("--max-rank", 2, env=env)
    assert_close(server.infer("shift", {"x": X})["y"], layer_norm(X) + 3)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(serve, stop):
    server = serve()
    assert_serves(server)
    server.process.send_signal(stop)
    assert server.wait() == 0


def zeros(*shape):
    return {"x": np.zeros(shape, np.float32)}


# The flags, what the refusal says, an input at the limit and one past it.
LIMITS = {
    "default rank": ([], "--max-rank is 8", [1] * 7 + [2], [1] * 8 + [2]),
    "default length": ([], "--max-normalized-length is 1048576", [1 << 20], [(1 << 20) + 1]),
    "rank": (["--max-rank", 2], "--max-rank is 2", [1, 2], [1, 1, 2]),
    "length": (["--max-normalized-length", 16], "--max-normalized-length is 16", [16], [17]),
    "request": (["--max-request-bytes", "1KiB"], "--max-request-bytes is 1024", [240], [256]),
    "output": (["--max-output-bytes", "1kB"], "--max-output-bytes is 1000", [250], [251]),
    "memory": (
        ["--max-admitted-bytes", "1MiB"],
        "--max-admitted-bytes is 1048576",
        [64, 64],
        [512, 1024],
    ),
}


@pytest.mark.parametrize(("flags", "message", "within", "past"), LIMITS.values(), ids=LIMITS)
def test_a_limit_is_refused_with_its_name_and_value(serve, flags, message, within, past):
    server = serve(*flags)
    with refused("RESOURCE_EXHAUSTED", message):
        server.execute("layer_norm {}", zeros(*past))
    assert server.execute("layer_norm {}", zeros(*within))["y"].shape == tuple(within)


def test_a_request_far_past_the_limit_is_refused_too(serve):
    server = serve("--max-request-bytes", "1KiB")
    with refused("RESOURCE_EXHAUSTED"):
        server.execute("layer_norm {}", zeros(4096, 1024))
    assert_serves(server)


def test_admitted_requests_are_bounded(serve):
    server = serve("--max-admitted-requests", 2)
    requests = queue.SimpleQueue()
    execute = server.channel.stream_unary("/kiln.v1.Inference/Execute")
    calls = [execute.future(iter(requests.get, None), timeout=PATIENCE) for _ in range(2)]
    eventually(lambda: server.metric("kiln_admitted_requests") == 2)
    with refused("RESOURCE_EXHAUSTED", "--max-admitted-requests is 2"):
        server.execute("layer_norm {}", {"x": X})
    assert server.health() == "SERVING"
    for _ in calls:
        requests.put(None)
    eventually(lambda: server.metric("kiln_admitted_requests") == 0)
    assert_serves(server)


def test_a_limit_holds_on_a_stream_too(serve):
    server = serve("--max-request-bytes", "1KiB")
    requests = [
        inference_pb2.StreamRequest(execute=execute_request("layer_norm {}", zeros(size)))
        for size in (256, 240)
    ]
    past, within = server.inference.Stream(iter(requests), timeout=PATIENCE)
    assert "--max-request-bytes is 1024" in past.message
    assert (past.code, within.code) == (8, 0)


@pytest.mark.parametrize(
    ("flag", "value"), [("--max-record-tensors", 2), ("--max-model-bytes", 9000)]
)
def test_a_record_past_a_limit_does_not_load(serve, tmp_path, flag, value):
    tensors = {name: np.zeros(1000, np.float32) for name in "abc"}
    server = serve(
        "--models", write_safetensors(tmp_path / "big.safetensors", tensors), flag, value
    )
    (model,) = server.models.List(models_pb2.ListRequest()).models
    assert model.state == model.FAILED
    assert flag in model.error
    assert_serves(server)


def compute_threads(server):
    # OpenMP's threads inherit the name of the worker that starts them.
    names = []
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # gRPC's threads come and go.
            names.append((task / "comm").read_text())
    return sum(name.startswith("kiln-worker") for name in names)


def test_the_default_thread_budget_follows_the_affinity_mask():
    cpu = min(os.sched_getaffinity(0))
    command = ["taskset", "--cpu-list", cpu, BIN / "kiln-server", "--threads-per-request", 2]
    assert_failed(run(*command, env=SERVER_DEFAULTS), "--threads is 1")


@pytest.mark.parametrize(("total", "per_request"), [(1, 1), (3, 1), (4, 2)])
def test_compute_threads_stay_within_the_budget(serve, total, per_request):
    # OpenMP's own variable must not widen it.
    server = serve(
        "--threads", total, "--threads-per-request", per_request, env={"OMP_NUM_THREADS": 8}
    )
    request = execute_request("layer_norm {}", zeros(1024, 1024))
    for call in [server.inference.Execute.future(request, timeout=PATIENCE) for _ in range(12)]:
        call.result()
    assert total // per_request <= compute_threads(server) <= total


# By version: /proc/self/cgroup, the mounts, and the files of a group with 1.5 CPUs and 512 MiB.
CGROUPS = {
    "v1": (
        "4:memory:/pod\n1:cpu,cpuacct:/pod\n",
        {"cpu": "cgroup cgroup rw,cpu,cpuacct", "memory": "cgroup cgroup rw,memory"},
        {
            "cpu/pod/cpu.cfs_quota_us": "150000",
            "cpu/pod/cpu.cfs_period_us": "100000",
            "memory/pod/memory.limit_in_bytes": 512 << 20,
        },
    ),
    "v2": (
        "0::/pod/container\n",
        {"all": "cgroup2 cgroup2 rw"},
        {
            "all/pod/container/cpu.max": "150000 100000",
            "all/pod/container/memory.max": "max",
            "all/pod/memory.max": 512 << 20,
        },
    ),
}


@pytest.fixture(params=CGROUPS)
def in_cgroup(request, tmp_path):
    """The command of a server that sees a made-up cgroup, in a mount namespace of its own."""
    groups, mounts, files = CGROUPS[request.param]
    mountinfo = "".join(f"9 1 0:9 / {tmp_path / at} rw - {kind}\n" for at, kind in mounts.items())
    for name, content in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    script = (
        'for f in cgroup mountinfo; do mount --bind "$0/$f" /proc/$$/$f || exit; done; exec "$@"'
    )
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, tmp_path]
    if (tried := run(*prefix, "true")).returncode != 0:
        pytest.skip(f"no mount namespace here: {tried.stderr.strip()}")
    return [*prefix, BIN / "kiln-server"]


def test_the_default_limits_and_threads_follow_the_cgroup(serve, in_cgroup):
    server = serve(command=in_cgroup)
    eighth = 64 << 20
    with refused("RESOURCE_EXHAUSTED", f"--max-request-bytes is {eighth}"):
        server.execute("layer_norm {}", zeros(eighth // 4096, 1024))
    with refused("RESOURCE_EXHAUSTED", f"--max-output-bytes is {eighth}"):
        inputs = zeros(1, 1, 2) | {"weight": np.ones((1, 1, 1), np.float32)}
        server.execute(f"conv_transpose1d {{ stride: {eighth // 4} }}", inputs)
    assert_serves(server)
    assert compute_threads(server) == 1


def test_threads_do_not_spin_under_a_quota(serve, in_cgroup):
    flags = ["--threads", 2, "--threads-per-request", 2]
    server = serve(*flags, command=in_cgroup)
    # OpenMP reads this as the program starts, and this file shows it as it was then.
    assert b"OMP_WAIT_POLICY=passive" in Path(f"/proc/{server.process.pid}/environ").read_bytes()
    assert_serves(server)
