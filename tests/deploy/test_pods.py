"""The Pods of the chart and of KServe's runtime, run from their own specs in the real image."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from containers import Remote, compute_threads
from kiln_testing.callers import BareCall, framed
from kiln_testing.deployment import ALL_OPTIONS, kserve_runtime, pod_of, render
from kiln_testing.operating import X, files_of
from kiln_testing.pki import write_certificates
from kiln_testing.programs import CHANNEL_OPTIONS, assert_failed, eventually, kiln, run, succeeded
from kiln_testing.protocol import ROOT, infer_request
from kiln_testing.reference import assert_close, layer_norm, write_shift_model
from kubelet import Pod, http_status, is_serving
from tuning import raise_shift


@pytest.fixture
def pod(storage, tmp_path):
    return lambda spec, sources: Pod(spec, sources, storage, tmp_path / "volumes")


@pytest.fixture
def helm_test(storage, tmp_path_factory):
    """Runs the test's Pod for `values` against a server's, and gives its exit status and log."""

    def test(values, sources, server):
        spec = render(values)["Test"]["spec"]
        pod = Pod(spec, sources, storage, tmp_path_factory.mktemp("test"))
        return pod.run_against(server, "kiln.default.svc")

    return test


@pytest.fixture
def shift_of(tmp_path):
    """What a version of write_shift_model()'s model adds, by the kiln command with `flags`."""

    def ask(*flags, model="shift"):
        succeeded(kiln(*flags, "infer", model, f"x={X.tolist()}", "--out", tmp_path))
        y = np.load(tmp_path / "y.npy")
        shift = round(float(y.mean()))
        assert_close(y, layer_norm(X) + shift)
        return shift

    return ask


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_the_defaults_serve_the_examples(pod, helm_test, host):
    spec = pod_of(render({} if host == "0.0.0.0" else {"listenHost": host}))
    with pod(spec, {}).running(ipv6=host == "[::]") as running:
        running.await_ready()
        server, x = Remote(running.host), np.arange(16, dtype=np.float32).reshape(2, 8)
        assert (server.address, server.metrics_address) == (
            running.address("grpc"),
            running.address("metrics"),
        )
        assert_close(server.execute("layer_norm {}", {"x": x})["y"], layer_norm(x))
        assert server.infer("layer_norm", {"x": x})["y"].shape == (2, 8)
        assert server.metric("kiln_requests_total", model="layer_norm", code="OK") == 1
        assert_failed(server.kiln("unload", "layer_norm"), "PERMISSION_DENIED")
        assert all(json.loads(line)["level"] for line in running.container.log().splitlines())
        status, log = helm_test({}, {}, running)
        assert status == 0, log


def test_a_pod_that_downloads_is_alive_and_then_embeds(pod, helm_test, hub, hub_pki):
    values = {"modelIds": ["shop/reranker", "best=shop/embedder"], "http": {"enabled": True}}
    values["hub"] = {"endpoint": hub.url, "caSecret": "ca", "tokenSecret": "hub"}
    values["tokens"] = {"secret": "token"}
    sources = {"ca": files_of(hub_pki), "hub": {"token": b"hubs\n"}, "token": {"token": b"kilns"}}
    hub.stall("model.safetensors", 100)
    with pod(pod_of(render(values)), sources).running() as running:
        eventually(lambda: "model.safetensors" in hub.downloads())
        assert [running.probe(kind) for kind in ("startup", "liveness", "readiness")] == [
            True,
            True,
            False,
        ]
        hub.gate.set()
        running.await_ready()
        assert {request.headers["authorization"] for request in hub.requests} == {"Bearer hubs"}

        status, log = helm_test(values, sources, running)
        assert status == 0, log
        server = Remote(running.host)
        assert server.metric("kiln_texts_total", model="best") == 1
        assert server.metric("kiln_model_state") == 2
        assert helm_test(values, {"token": {"token": b"another"}}, running)[0] == 1
        assert http_status(running.address("http"), "/v1/models") == 401


def test_the_test_trusts_the_authority_in_the_servers_secret(pod, helm_test, tmp_path):
    values = {"tls": {"secret": "tls"}}
    sources = {"tls": files_of(write_certificates(tmp_path / "pki", "DNS:kiln.default.svc"))}
    with pod(pod_of(render(values)), sources).running() as running:
        running.await_ready()
        status, log = helm_test(values, sources, running)
        assert status == 0, log


def test_sigterm_fails_readiness_alone_and_the_drain_ends_within_the_grace_period(pod):
    spec = pod_of(render({"shutdown": {"delaySeconds": 4, "drainSeconds": 4}}))
    x = {"x": np.ones((1, 8), np.float32)}
    with pod(spec, {}).running() as running, ThreadPoolExecutor() as pool:
        running.await_ready()
        server = Remote(running.host)
        slow, stalled = (BareCall(server, "/kiln.v1.Inference/Infer") for _ in range(2))
        eventually(lambda: server.metric("kiln_admitted_requests") == 2)
        grace = f"--time={spec['terminationGracePeriodSeconds']}"
        stopping = pool.submit(running.container.podman, "stop", grace)

        eventually(lambda: not running.probe("readiness"))
        assert server.infer("layer_norm", x)
        eventually(lambda: "the server is stopping" in server.kiln("models").stderr)
        assert running.probe("liveness")
        slow.send(framed(infer_request("layer_norm", x)), last=True)
        slow.await_frame(BareCall.DATA)

        stopping.result()
        assert "calls still open after --drain-timeout" in running.container.log()
        assert running.container.state()["ExitCode"] == 0
        slow.close()
        stalled.close()


def test_a_config_map_is_one_model_that_gates_readiness_and_can_be_mended(pod, shift_of, tmp_path):
    values = {"name": "shift", "volume": {"configMap": {"name": "m"}}, "pollInterval": "100ms"}
    files = files_of(write_shift_model(tmp_path / "model", 3))
    broken = files | {"model.pbtxt": b"format: 99"}
    with pod(pod_of(render({"models": values})), {"m": broken}).running() as running:
        eventually(lambda: running.probe("startup"))
        eventually(lambda: Remote(running.host).metric("kiln_model_load_failed"))
        assert (running.probe("liveness"), running.probe("readiness")) == (True, False)
        running.update({"m": files})
        running.await_ready()
        assert shift_of("--address", running.address("grpc")) == 3


def fetching(folder):
    """An init container that writes the files of `folder` as version 1 of "shift"."""
    script = 'mkdir -p "$MODELS/shift/1" && cd /tmp'
    for name, content in files_of(folder).items():
        escaped = "".join(f"\\x{byte:02x}" for byte in content)
        script += f" && printf '{escaped}' >{name} && cp {name} \"$MODELS/shift/1\""
    return {"image": "fetcher", "command": ["bash", "-c", script]}


def test_an_init_container_brings_the_models(pod, shift_of, tmp_path):
    values = {"models": {"initContainer": fetching(write_shift_model(tmp_path / "model", 4))}}
    with pod(pod_of(render(values)), {}).running() as running:
        running.await_ready()
        assert shift_of("--address", running.address("grpc")) == 4


def test_every_option_under_mutual_tls(pod, helm_test, hub, hub_pki, shift_of, tmp_path):
    values = copy.deepcopy(ALL_OPTIONS)
    values["hub"]["endpoint"] = hub.url
    # No Service stands between the test and the Pod.
    values["service"]["port"] = 9000
    values["models"]["initContainer"] |= fetching(write_shift_model(tmp_path / "first", 1))
    spec = pod_of(render(values))
    pki = write_certificates(tmp_path / "pki", "DNS:kiln-headless")
    for name in ("token", "admin-token", "next-token"):
        (tmp_path / name).write_text(f"the-{name}")
    (tmp_path / "claim").mkdir()
    (tmp_path / "cache").mkdir()
    sources = {"kiln": tmp_path / "claim", "tls": files_of(pki), "client-ca": files_of(pki)}
    sources |= {name: {"token": f"the-{name}".encode()} for name in ("token", "admin-token")}
    sources |= {
        "cache": tmp_path / "cache",
        "hub-ca": files_of(hub_pki),
        "hub-token": {"token": b"hubs"},
    }
    sources["caller"] = {
        f"tls.{kind}": (pki / f"client.{kind}").read_bytes() for kind in ("crt", "key")
    }

    def caller(running, token="token", certificate=True):
        flags = ["--address", running.address("grpc"), "--token-file", tmp_path / token]
        flags += ["--tls-ca", pki / "ca.crt", "--tls-server-name", "kiln-headless"]
        own = ["--tls-cert", pki / "client.crt", "--tls-key", pki / "client.key"]
        return flags + (own if certificate else [])

    with pod(spec, sources).running() as first, pod(spec, sources).running() as second:
        first.await_ready()
        second.await_ready()
        assert shift_of(*caller(first)) == 1
        status, log = helm_test(values, sources, first)
        assert (status, "embedder" in log) == (0, True), log
        assert not is_serving(first.address("grpc"))
        assert_failed(kiln(*caller(first, certificate=False), "models"), "UNAVAILABLE")
        assert_failed(kiln(*caller(first, "next-token"), "models"), "UNAUTHENTICATED")
        assert_failed(kiln("--address", first.address("health"), "models"), "UNIMPLEMENTED")
        # It has no CPU limit, and a request of one.
        assert compute_threads(first.container.state()["Pid"]) == 1

        upload = ["upload", "shift", write_shift_model(tmp_path / "second", 2)]
        assert_failed(kiln(*caller(first), *upload), "PERMISSION_DENIED")
        succeeded(kiln(*caller(first, "admin-token"), *upload))
        eventually(lambda: shift_of(*caller(second)) == 2)

        pems = ((pki / name).read_bytes() for name in ("ca.crt", "client.key", "client.crt"))
        credentials = grpc.ssl_channel_credentials(*pems)
        options = [*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", "kiln-headless")]
        with grpc.secure_channel(first.address("grpc"), credentials, options) as channel:
            raise_shift(channel, "the-admin-token", publish=True)
        eventually(lambda: shift_of(*caller(second)) == 3)

        first.update(sources | {"token": {"token": b"the-next-token"}})
        eventually(lambda: kiln(*caller(first, "next-token"), "models").returncode == 0)

    assert (tmp_path / "claim/production/shift/3").is_dir()
    with pod(spec, sources).running() as replacement:
        replacement.await_ready()
        assert shift_of(*caller(replacement)) == 3
    assert hub.downloads().count("model.safetensors") == 1


def under_kserve(pod, file, folder):
    """The runtime's Pod, with what KServe adds for a storageUri of pvc://."""
    (container,) = kserve_runtime(file)["containers"]
    container["volumeMounts"] = [{"name": "m", "mountPath": "/mnt/models", "readOnly": True}]
    volumes = [{"name": "m", "persistentVolumeClaim": {"claimName": "m"}}]
    return pod({"containers": [container], "volumes": volumes}, {"m": folder})


@pytest.mark.parametrize("folder", ["shift/2", "2"], ids=["repository", "lone"])
def test_kserves_client_reaches_the_runtimes_container(pod, tmp_path, folder):
    write_shift_model(tmp_path / "models" / folder, 2)
    with under_kserve(pod, "runtime.yaml", tmp_path / "models").running() as running:
        running.await_ready()
        client = ROOT / ".deps/clients/bin/python", "-E"
        script = ROOT / "tests/e2e/api/other_clients/with_kserve.py"
        succeeded(run(*client, script, running.address("h2c")))


def test_kserves_runtime_for_http_passes_its_probes_and_infers(pod, tmp_path):
    folder = write_shift_model(tmp_path / "models", 2)
    with under_kserve(pod, "runtime-http.yaml", folder).running() as running:
        running.await_ready()
        body = {
            "inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]}]
        }
        assert http_status(running.address("http1"), "/v2/models/shift/infer", body) == 200
