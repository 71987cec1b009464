"""The image: what is in it, how soon it serves, and how it bears an overload."""

import json
import re
import sys
import tarfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from containers import BUILDER, IMAGE, Remote, compute_threads
from kiln_testing.callers import flood
from kiln_testing.deployment import DEPLOY
from kiln_testing.operating import MIB
from kiln_testing.programs import EXAMPLES, PATIENCE, eventually, run, succeeded
from kiln_testing.protocol import execute_request
from kiln_testing.reference import assert_close, layer_norm, write_safetensors
from kubelet import is_serving

LOCKED_DOWN = ["--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL"]
OVERLOAD_SECONDS = 20
EXECUTE = "/kiln.v1.Inference/Execute"


@contextmanager
def created(storage, *flags):
    with storage.link() as link:
        container = storage.create(link.flag, *LOCKED_DOWN, *flags, IMAGE, "--shutdown-delay=0s")
        try:
            yield container, link.host
        finally:
            container.remove()


def test_it_is_small_and_holds_nothing_else(storage, tmp_path):
    storage.buildah("push", "--quiet", IMAGE, f"oci:{tmp_path}")

    def blob(entry):
        return tmp_path / "blobs" / entry["digest"].replace(":", "/")

    index = json.loads((tmp_path / "index.json").read_text())
    (layer,) = json.loads(blob(index["manifests"][0]).read_text())["layers"]
    assert layer["mediaType"].endswith("+gzip")
    print(f"compressed: {layer['size'] / 1e6:.1f} MB")
    assert layer["size"] < 40e6

    with tarfile.open(blob(layer)) as archive:
        files = [entry for entry in archive if not entry.isdir()]
    print(f"unpacked: {sum(entry.size for entry in files) / 1e6:.1f} MB")
    allowed = r"opt/kiln/(bin/kiln(-server)?|lib/[^/]+\.so[.\d]*|models/.+|licenses/.+|LICENSE)"
    for entry in files:
        assert re.fullmatch(allowed, entry.name)
        assert (entry.uid, entry.mode & 0o6022) == (0, 0), entry.name
    assert any(entry.name.startswith("opt/kiln/licenses/glibc/") for entry in files)


def test_it_serves_the_examples_without_root_or_a_place_to_write(storage):
    with created(storage) as (container, host):
        container.start()
        succeeded(container.execute("kiln", "health", "--wait", "--address", "localhost:9000"))
        status = Path(f"/proc/{container.state()['Pid']}/status").read_text()
        assert re.search(r"^Uid:(\t65532){4}$", status, re.MULTILINE)
        listed = succeeded(Remote(host).kiln("models"))
        assert listed.count("READY") == len(list(EXAMPLES.iterdir()))
        succeeded(container.execute("kiln", "infer", "layer_norm", f"x={[list(range(8))]}"))
        container.podman("stop")
        assert container.state()["ExitCode"] == 0


MAIN_JOB = "kiln-server & kiln health --wait && kiln infer layer_norm 'x=[[1,2,3,4,5,6,7,8]]'"


def in_shell(storage, *arguments):
    with storage.link() as link:
        container = storage.create(link.flag, "--entrypoint=bash", *arguments, "-c", MAIN_JOB)
        try:
            assert container.start().wait() == 0, container.log()
            return container.log()
        finally:
            container.remove()


def test_it_can_be_put_on_another_base(storage):
    storage.build("localhost/kiln:shell", f"--build-arg=RUNTIME_IMAGE={BUILDER}")
    assert "y: FP32 [1, 8]" in in_shell(storage, "localhost/kiln:shell")


def test_the_archive_runs_on_a_system_with_no_checkout_or_toolchain(storage, tmp_path):
    made = run(sys.executable, DEPLOY / "package/main.py", "--out", tmp_path, "--level=1")
    succeeded(run("tar", "-xf", succeeded(made).strip(), "--strip-components=1", cwd=tmp_path))
    flags = [f"--volume={tmp_path}:/a b:ro", "--env=PATH=/a b/bin:/usr/bin"]
    assert "y: FP32 [1, 8]" in in_shell(storage, *flags, "--env=KILN_MODELS=/a b/models", BUILDER)


def test_it_is_ready_within_a_second(storage):
    times = []
    for _ in range(5):
        with created(storage) as (container, host):
            start = time.perf_counter()
            container.start()
            eventually(lambda: is_serving(f"{host}:9000"))
            times.append(time.perf_counter() - start)
    print(f"from podman start to ready: {np.round(sorted(times), 2)} s")
    assert np.median(times) < 1


def test_an_overload_gets_one_thread_and_never_runs_it_out_of_memory(storage, tmp_path):
    """At its worst: the models and the caches are as full as the default limits let them be."""
    x = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
    write_safetensors(tmp_path / "models/large/model.safetensors", {"w": np.tile(x, (15, 1))})

    def norm(x):
        return execute_request("layer_norm {}", {"x": x}).SerializeToString()

    widening = "conv_transpose1d { stride: 8388607 }", {"x": [[[1, 2]]], "weight": [[[3]]]}
    # Besides 16 MiB: near the largest request allowed, and a tiny one with 32 MiB to return.
    requests = [norm(x)] * 64 + [norm(np.tile(x, (3, 1)))] * 4
    requests += [execute_request(*widening).SerializeToString()] * 8
    flags = ["--cpus=1", "--memory=512m", "--memory-swap=512m"]
    flags += [f"--volume={tmp_path / 'models'}:/opt/kiln/models:ro"]
    with created(storage, *flags) as (container, host):
        pid, server = container.start().state()["Pid"], Remote(host)
        eventually(lambda: is_serving(server.address))
        assert compute_threads(pid) == 1
        assert server.metric("kiln_model_bytes") > 240 * MIB
        # Each width compiles a kernel.
        with server.open_channel() as channel:
            for width in range(2, 1500):
                channel.unary_unary(EXECUTE)(norm(x.flat[:width]), PATIENCE)
        assert server.metric("kiln_cache_bytes", cache="primitives") > 30 * MIB

        until = time.monotonic() + OVERLOAD_SECONDS
        with ThreadPoolExecutor(len(requests)) as pool:
            floods = [pool.submit(flood, server, request, until, 0.2) for request in requests]
            while wait(floods, 1).not_done:
                assert is_serving(server.address, "liveness"), container.state()
        ends = sum((each.result() for each in floods), Counter())

        state = container.state()
        assert (state["Running"], state["OOMKilled"]) == (True, False)
        status = Path(f"/proc/{pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10
        print(f"peak resident memory: {peak} MiB; calls: {dict(ends)}")
        assert peak < 0.9 * 512
        assert ends.keys() == {"OK", "RESOURCE_EXHAUSTED"}
        assert_close(server.execute("layer_norm {}", {"x": x})["y"], layer_norm(x))
