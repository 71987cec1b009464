"""Three replicas behind one name and one client, restarted one by one under load, and one killed.

The name is served by a DNS server here, which /etc/resolv.conf names in the trials' own namespaces.
"""

import asyncio
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from kiln_testing.programs import (
    BIN,
    EXAMPLES,
    PATIENCE,
    Server,
    environment,
    eventually,
    run,
    succeeded,
)
from kiln_testing.sdk import kiln_client

NAME, PORT = "kiln.test", 9100
ADDRESS = f"{NAME}:{PORT}"
CALLERS = 6
# 384 KiB, which is more than gRPC keeps for a retry by default.
ROWS = 12288
X = np.random.default_rng(0).standard_normal((ROWS, 8), np.float32)


def answer(query, addresses):
    """The reply to a DNS query, whose records take turns to be first."""
    end = query.index(b"\0", 12)
    labels = b"".join(bytes([len(part)]) + part for part in NAME.encode().split(b"."))
    known = query[12:end].lower() == labels
    found = addresses if known and query[end + 1 : end + 3] == b"\0\1" else []
    header = query[:2] + struct.pack(">5H", 0x8580 if known else 0x8583, 1, len(found), 0, 0)
    record = b"\xc0\x0c" + struct.pack(">HHIH", 1, 1, 0, 4)
    return header + query[12 : end + 5] + b"".join(record + socket.inet_aton(ip) for ip in found)


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """The addresses of NAME."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    addresses = []

    def serve():
        for turn in itertools.count():
            query, caller = server.recvfrom(512)
            if not query:
                return
            now = list(addresses)
            start = turn % max(len(now), 1)
            server.sendto(answer(query, now[start:] + now[:start]), caller)

    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor() as pool:
        server.bind(("127.0.0.1", 53))
        succeeded(run("mount", "--bind", tmp_path / "resolv.conf", "/etc/resolv.conf"))
        pool.submit(serve)
        try:
            yield addresses
        finally:
            server.sendto(b"", server.getsockname())
            succeeded(run("umount", "/etc/resolv.conf"))


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(ip, *flags):
            server = Server("--models", EXAMPLES, "--address", f"{ip}:{PORT}", *flags)
            stack.callback(server.stop)
            return server.connect()

        yield started


@contextmanager
def python_threads():
    with kiln_client.Client(ADDRESS, timeout=PATIENCE) as client:
        expected, done = client.infer("layer_norm", x=X)["y"], threading.Event()

        def call():
            while not done.is_set():
                assert np.array_equal(client.infer("layer_norm", x=X)["y"], expected)

        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(call) for _ in range(CALLERS)]
            try:
                yield
            finally:
                done.set()
                for caller in callers:
                    caller.result()


@contextmanager
def python_asyncio():
    done = threading.Event()

    async def call(client):
        while not done.is_set():
            assert (await client.infer("layer_norm", x=X))["y"].shape == X.shape

    async def main():
        async with kiln_client.AsyncClient(ADDRESS, timeout=PATIENCE) as client:
            await asyncio.gather(*(call(client) for _ in range(CALLERS)))

    with ThreadPoolExecutor() as pool:
        callers = pool.submit(asyncio.run, main())
        try:
            yield
        finally:
            done.set()
            callers.result()


@contextmanager
def cpp():
    """kiln bench is threads that share one kiln::Client."""
    flags = ["--size", f"batch={ROWS}", "--concurrency", CALLERS, "--seconds", 1000, "--json"]
    command = [BIN / "kiln", "bench", "layer_norm", "--address", ADDRESS, *flags]
    with subprocess.Popen(map(str, command), env=environment(), stdout=subprocess.PIPE) as bench:
        try:
            # Its warm-up, whose failures it does not count, is over after a second.
            with pytest.raises(subprocess.TimeoutExpired):
                bench.wait(3)
            yield
        finally:
            bench.send_signal(signal.SIGINT)
        (result,) = json.load(bench.stdout)["results"]
    assert result["failures"] == 0 and result["requests"] > 1000


def answered(servers, method="Infer"):
    return np.array([each.metric("kiln_requests_total", method=method) for each in servers])


def unevenness(servers):
    """Once all have traffic, how far the share of any is from the mean, over 600 requests."""
    eventually(lambda: answered(servers).all())
    before = answered(servers)
    eventually(lambda: (answered(servers) - before).sum() >= 600)
    counts = answered(servers) - before
    return float(np.abs(counts / counts.mean() - 1).max())


@pytest.mark.parametrize("callers", [python_threads, python_asyncio, cpp])
@pytest.mark.parametrize("restart", ["in place", "at a new address"])
def test_no_error_reaches_the_caller_and_the_load_is_even(listed, start, callers, restart):
    listed += [f"127.0.1.{number}" for number in (1, 2, 3)]
    servers = [start(ip) for ip in listed]
    with callers():
        spreads = [unevenness(servers)]
        for place, old in enumerate(servers):
            # With no --shutdown-delay, so that calls meet the drain.
            if restart == "in place":
                old.stop()
                servers[place] = start(listed[place])
            else:
                # As a rolling update does.
                servers[place] = start(ip := f"127.0.2.{place + 1}")
                listed[place] = ip
                old.stop()
            eventually(lambda: answered(servers).all())
        spreads.append(unevenness(servers))
        killed = servers.pop(0)
        killed.process.kill()
        assert killed.wait() == -signal.SIGKILL
        spreads.append(unevenness(servers))
    print(f"\n{callers.__name__}, {restart}: uneven by", *(f"{each:.1%}" for each in spreads))
    assert max(spreads) <= 0.2


def test_admin_calls_stay_on_one_replica_over_tls_and_new_connections(listed, start, tmp_path):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "key"]
    name = ["-subj", "/CN=kiln", "-addext", f"subjectAltName=DNS:{NAME}"]
    succeeded(run("openssl", "req", "-x509", *key, *name, "-out", "certificate", cwd=tmp_path))
    certificate, token = tmp_path / "certificate", tmp_path / "token"
    token.write_text("secret")
    flags = ["--tls-cert-file", certificate, "--tls-key-file", tmp_path / "key"]
    flags += ["--admin-token-file", token, "--max-connection-age", "100ms"]
    listed += [f"127.0.1.{number}" for number in (3, 1, 2)]
    servers = [start(ip, *flags) for ip in sorted(listed)]
    command = [BIN / "kiln", "--address", ADDRESS, "--tls-ca", certificate, "--token-file", token]
    with kiln_client.Client(ADDRESS, token="secret", tls=kiln_client.Tls(certificate)) as client:
        for _ in range(20):
            client.load("zoo")
            client.infer("layer_norm", x=X)
            succeeded(run(*command, "load", "zoo"))
    assert answered(servers, "Load").tolist() == [40, 0, 0]
    assert np.count_nonzero(answered(servers)) > 1
