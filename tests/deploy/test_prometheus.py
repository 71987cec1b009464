"""A real Prometheus scrapes servers that have every kind of trouble, and runs all the queries."""

import json
import shutil
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import pytest
from cluster import daemon
from containers import require
from kiln_testing.callers import await_idle, busy, slow_request, worker_held, write_slow_model
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.deployment import DEPLOY, alert_queries, dashboard_queries
from kiln_testing.image_requests import png_of, write_pixel_models
from kiln_testing.operating import ADMIN_TOKEN, Admin
from kiln_testing.programs import PATIENCE, Server, eventually
from kiln_testing.protocol import execute_request, image_pb2, models_pb2, text_pb2
from kiln_testing.reference import quantized, write_shift_model
from tuning import raise_shift

PROMETHEUS = "127.0.0.1:19090"
# Of each server's metrics. The last is the only replica of a job of its own.
TARGETS = {name: f"127.0.0.1:{19464 + i}" for i, name in enumerate(("busy", "idle", "gone", "bad"))}


def api(path, **parameters):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{PROMETHEUS}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with direct.open(url, timeout=PATIENCE) as response:
        return json.load(response)["data"]


def has_data(query):
    with suppress(OSError):
        return any(each["value"][1] != "NaN" for each in api("query", query=query)["result"])


def write_config(path):
    def job(name, servers):
        targets = {"targets": [TARGETS[each] for each in servers], "labels": {"namespace": "ml"}}
        return {"job_name": name, "static_configs": [targets]}

    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "monitoring/alerts.yaml")],
        "scrape_configs": [job("kiln", ["busy", "idle", "gone"]), job("other", ["bad"])],
    }
    path.write_text(json.dumps(config))


def make_trouble(server):
    """Requests that succeed, warn, are cut, lack a token, queue, expire and are refused."""
    Admin(server).answering()
    wrapping = quantized("t", [[[[255]]]], -1e6, 1e6)
    for name in ("m", "v", "beta", "gamma"):
        wrapping |= quantized(name, [255], 0, 100)
    op = "variance_epsilon: 1e-5 scale_after_normalization: true mode: TENSORFLOW"
    server.execute(f"quantized_batch_norm {{ {op} }}", wrapping)
    server.text.Embed(text_pb2.EmbedRequest(model="embedder", texts=["clay " * 100]), PATIENCE)
    server.image.Embed(image_pb2.EmbedImagesRequest(images=[png_of(np.zeros((2, 2, 3)))]), PATIENCE)
    for _ in range(5):
        with suppress(grpc.RpcError):
            server.models.Load(models_pb2.LoadRequest(model="shift"), PATIENCE)
    with busy(server):
        queued = [server.inference.Infer.future(slow_request(), 0.2) for _ in range(12)]
        time.sleep(1.5)  # Until those have failed, and the log takes failures again.
    # Or the worker would be held as it logs the call that busy() cancelled.
    await_idle(server)
    with worker_held(server):
        x = np.ones((1024, 1024), np.float32)
        waiting = server.inference.Execute.future(execute_request("layer_norm {}", {"x": x}))
        time.sleep(0.8)  # The wait that KilnQueueSlow is about.
    for call in [*queued, waiting]:
        call.exception()


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    require("prometheus")
    folder = tmp_path_factory.mktemp("monitoring")
    write_config(folder / "config")
    write_slow_model(folder / "models/slow")
    write_pixel_models(folder / "models")
    write_shift_model(folder / "models/shift/1", 1)
    shutil.copytree(TEXT_MODELS / "embedder", folder / "models/embedder")
    write_shift_model(folder / "broken/shift/1", 1, manifest="")
    (folder / "token").write_text(ADMIN_TOKEN)
    flags = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    flags += [f"--web.listen-address={PROMETHEUS}"]

    with ExitStack() as stack:

        def serve(name, *flags, until="ready"):
            server = Server("--metrics-address", TARGETS[name], *flags)
            stack.callback(server.stop)
            return server.connect(until=until)

        stack.enter_context(daemon(folder / "log", "prometheus", *flags))
        limits = ["--threads=1", "--max-admitted-requests=8"]
        server = serve(
            "busy", "--models", folder / "models", "--admin-token-file", folder / "token", *limits
        )
        serve("idle")
        serve("bad", "--models", folder / "broken", until="listening")
        for _ in range(4):
            restarted = serve("gone")
            started = restarted.metric("process_start_time_seconds")
            series = f'process_start_time_seconds{{instance="{TARGETS["gone"]}"}}'
            eventually(lambda: has_data(f"{series} == {started}"))  # noqa: B023
            restarted.stop()
            eventually(lambda: time.time() > started + 1)  # noqa: B023
        raise_shift(server.channel, ADMIN_TOKEN, publish=False)
        yield server


def test_every_query_of_the_dashboard_and_the_alerts_returns_data(troubled):
    silent = alert_queries() | dashboard_queries()
    print(f"{len(alert_queries())} alerts, and {len(dashboard_queries())} queries of the dashboard")
    for _ in range(6):
        make_trouble(troubled)
        silent = {name: query for name, query in silent.items() if not has_data(query)}
        if not silent:
            break
    assert not silent

    def alerting():
        (group,) = api("rules")["groups"]
        assert all(rule["health"] != "err" for rule in group["rules"])
        return all(rule["alerts"] for rule in group["rules"])

    eventually(alerting)
