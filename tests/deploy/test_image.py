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
import pytest
from containers import BUILDER, HUB_HOST, HUB_NAME, IMAGE, Remote, compute_threads
from kiln_testing.callers import flood
from kiln_testing.deployment import DEPLOY
from kiln_testing.operating import MIB
from kiln_testing.programs import EXAMPLES, PATIENCE, eventually, run, succeeded
from kiln_testing.protocol import ROOT, execute_request
from kiln_testing.reference import assert_close, layer_norm, write_safetensors
from kubelet import http_status, is_serving
from resolver import resolver

LOCKED_DOWN = ["--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL"]
OVERLOAD_SECONDS = 20
EXECUTE = "/kiln.v1.Inference/Execute"


@contextmanager
def created(storage, *flags, arguments=()):
    with storage.link() as link:
        command = [IMAGE, "--shutdown-delay=0s", *arguments]
        container = storage.create(link.flag, *LOCKED_DOWN, *flags, *command)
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
    assert layer["size"] < 45e6

    with tarfile.open(blob(layer)) as archive:
        files = [entry for entry in archive if not entry.isdir()]
        bundle = archive.extractfile("etc/ssl/cert.pem").read()
    assert bundle == (ROOT / ".deps/build/ssl/cacert.pem").read_bytes()
    allowed = r"opt/kiln/(bin/kiln(-server)?|lib/[^/]+\.so[.\d]*|models/.+|licenses/.+|LICENSE)"
    allowed += r"|etc/ssl/(cert|certs/cacert)\.pem"
    print(f"unpacked: {sum(entry.size for entry in files) / 1e6:.1f} MB")
    for entry in files:
        assert re.fullmatch(allowed, entry.name)
        assert entry.uid == 0 and (entry.issym() or entry.mode & 0o6022 == 0), entry.name
    for name in ("glibc", "ca-certificates"):
        assert any(entry.name.startswith(f"opt/kiln/licenses/{name}/") for entry in files)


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


@pytest.mark.parametrize("user", ["65532", "1234"])
def test_it_downloads_a_model_by_name_and_keeps_it_in_a_volume(
    storage, hub, hub_pki, tmp_path, user
):
    """The mock's authority takes the place of the bundle's content, so no variable names it."""
    hub.url = f"https://{HUB_NAME}:{hub.port}"
    (tmp_path / "resolv.conf").write_text(f"nameserver {HUB_HOST}\n")
    named = f"--volume=cache{user}:/cache"
    flags = [f"--user={user}", f"--env=HF_ENDPOINT={hub.url}"]
    flags += [f"--volume={tmp_path}/resolv.conf:/etc/resolv.conf:ro"]
    trust = f"--volume={hub_pki}/ca.crt:/etc/ssl/certs/cacert.pem:ro"
    arguments = ["--model-id", "shop/embedder", "--http-address", "0.0.0.0:8080"]

    def embeds(*flags):
        with created(storage, *flags, arguments=arguments) as (container, host):
            container.start()
            waited = container.execute("kiln", "health", "--wait", "--timeout=20")
            assert waited.returncode == 0, container.log()
            body = {"model": "embedder", "input": "A kiln fires clay."}
            return http_status(f"{host}:8080", "/v1/embeddings", body) == 200

    with resolver(HUB_HOST):
        with created(storage, *flags, arguments=arguments) as (container, _):
            assert container.start().wait() != 0
            assert "no authority in /etc/ssl/cert.pem" in container.log()
        assert embeds(*flags, trust)
        assert embeds(*flags, trust, named)
    assert hub.downloads().count("model.safetensors") == 2
    assert embeds(*flags, named, "--env=HF_HUB_OFFLINE=1")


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
        # So narrow a layer runs on oneDNN, which compiles a kernel for each width.
        with server.open_channel() as channel:
            for width in range(2, 300):
                layer = execute_request("linear {}", {"x": x[:4, :width], "weight": x[:width, :2]})
                channel.unary_unary(EXECUTE)(layer.SerializeToString(), PATIENCE)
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
