"""The metrics of the server's state, and its log."""

import json
import os
import re
import select
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from kiln_testing.operating import MIB, X, memory
from kiln_testing.programs import BIN, eventually, run, succeeded
from kiln_testing.protocol import infer_request, refused
from kiln_testing.reference import write_shift_model

AWKWARD = 'a\nb\r" code="OK \x1b[31m %s {0} \\ \u2028 \x85 é \0'


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_finds_nothing_wrong(operate, repository):
    name = 'a "name" \\ é'
    write_shift_model(repository / name, 1)
    write_shift_model(repository / "bad", 1, manifest="")
    admin = operate("--max-output-bytes", 32)
    admin.answering(name)
    with refused("RESOURCE_EXHAUSTED"):
        admin.server.execute("layer_norm {}", {"x": np.ones(9, np.float32)})
    admin.server.scrape()
    scraped = admin.server.scrape()
    assert r'model="a \"name\" \\ é"' in scraped
    assert "kiln_refusals_total{" in scraped
    succeeded(run("promtool", "check", "metrics", input=scraped))


def test_each_versions_state_and_load_time_are_told(operate, repository):
    write_shift_model(repository / "shift/2", 2, manifest="")
    admin = operate()
    metric = admin.server.metric
    assert metric("kiln_ready") == 1
    assert metric("kiln_model_state", model="shift", version="1", state="READY") == 1
    assert metric("kiln_model_state", model="shift", version="2", state="FAILED") == 1
    assert [metric("kiln_model_load_failed", version=version) for version in "12"] == [0, 1]
    assert 0 < metric("kiln_model_load_duration_seconds", version="1") < 60
    assert metric("kiln_model_bytes") == admin.summaries()[1].bytes > 0
    admin.unload()
    assert metric("kiln_model_state") == metric("kiln_model_state", state="UNLOADED") == 2
    assert metric("kiln_model_bytes") == 0


def test_the_caches_sizes_are_told(operate, repository):
    write_shift_model(repository / "open", 1, manifest=None)
    admin = operate()
    admin.server.execute("layer_norm {}", {"x": np.ones((MIB // 16, 4), "f")}, "open:norm")
    assert admin.server.metric("kiln_cache_bytes", cache="modules") > 0
    eventually(lambda: admin.server.metric("kiln_cache_bytes", cache="buffers") >= MIB)
    admin.unload("open")
    eventually(lambda: admin.server.metric("kiln_cache_bytes", cache="modules") == 0)


def test_cpu_and_memory_are_what_the_system_says(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    seconds = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    assert 0 < server.metric("process_cpu_seconds_total") == pytest.approx(seconds, abs=0.2)
    assert server.metric("process_resident_memory_bytes") == pytest.approx(memory(server), rel=0.2)


def test_silent_connections_do_not_keep_prometheus_out(serve):
    server = serve()
    host, port = server.metrics_address.split(":")
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection((host, port))) for _ in range(3)]
        assert server.metric("kiln_ready") == 1
        # The scrape did not have to wait until they were cut off.
        assert not select.select(silent, [], [], 0)[0]


def log_of_two_requests(operate, *flags):
    server = operate(*flags).server
    server.inference.Infer(infer_request("shift", {"x": X}, id=AWKWARD))
    with refused("NOT_FOUND"):
        server.inference.Infer(infer_request(AWKWARD, {}, id="second"))
    server.stop()
    return server.log.splitlines()


def test_a_json_log_has_a_callers_text_as_it_was_sent(operate):
    lines = log_of_two_requests(operate, "--log-format", "json", "--log-requests", "all")
    entries = [json.loads(line) for line in lines]
    assert all(entry.keys() >= {"time", "level", "message"} for entry in entries)
    requests = [entry for entry in entries if entry["message"] == "request"]
    assert [(each["id"], each["model"], each["code"]) for each in requests] == [
        (AWKWARD, "shift", "OK"),
        ("second", AWKWARD, "NOT_FOUND"),
    ]


@pytest.mark.parametrize(("which", "count"), [("all", 2), ("failed", 1), ("none", 0)])
def test_a_text_log_has_one_line_an_entry(operate, repository, which, count):
    write_shift_model(repository / "line\u2028break\x85", 1)
    lines = log_of_two_requests(operate, "--log-requests", which)
    for line in lines:
        assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z (INFO|WARNING|ERROR) ", line)
        assert line.isprintable()
    assert sum(" request method=" in line for line in lines) == count
    assert any(f"id={json.dumps(AWKWARD)} " in line for line in lines) == (which == "all")


def test_a_flood_of_failures_is_not_a_flood_of_lines(serve):
    server = serve()
    for _ in range(200):
        with refused("NOT_FOUND"):
            server.inference.Infer(infer_request("other", {}, id="x" * 100_000))
    server.stop()
    lines = [line for line in server.log.splitlines() if "NOT_FOUND" in line]
    seconds = {line[:19] for line in lines}
    assert 10 <= len(lines) <= 10 * (len(seconds) + 1)
    assert max(map(len, lines)) < 3000


def test_it_serves_on_when_the_reader_of_its_log_has_gone(launch, repository):
    # The shell becomes the server, and `head` leaves once it has passed on three lines.
    script = 'exec "$0" "$@" 2> >(head -n 3; echo "head has left")'
    command = ["bash", "-c", script, BIN / "kiln-server"]
    server = launch("--models", repository, "--log-requests", "all", command=command).connect()
    server.wait_for_log("head has left")
    for _ in range(50):
        server.infer("shift", {"x": X})
