"""Triton's and KServe's clients, unmodified, each in a process of its own."""

import csv
from pathlib import Path

import pytest
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT
from kiln_testing.reference import SHIFT_MANIFEST, write_shift_model

CLIENTS = ROOT / ".deps/clients"
SYSTEM = CLIENTS / "x86_64-conda-linux-gnu/sysroot/lib64"
PERF_ANALYZER = [
    SYSTEM / "ld-linux-x86-64.so.2",
    *("--library-path", f"{SYSTEM}:{CLIENTS / 'lib'}"),
    CLIENTS / "perf_analyzer/perf_analyzer/bin/perf_analyzer",
]


@pytest.fixture
def target(operate, repository):
    assert CLIENTS.exists(), "./dev test installs the clients"
    write_shift_model(repository / "shift/2", 2)
    (repository / "shift/pin").write_text("all")
    write_shift_model(repository / "half", 1, SHIFT_MANIFEST.replace("FP32", "FP16"))
    return operate().server


def run_client(script, *arguments):
    path = Path(__file__).parent / "other_clients" / script
    succeeded(run(CLIENTS / "bin/python", "-E", path, *arguments))


def test_tritonclient(target):
    run_client("with_triton.py", target.address, ADMIN_TOKEN)


def test_kserve(target):
    run_client("with_kserve.py", target.address)


@pytest.mark.parametrize("mode", ["--sync", "--async", "--streaming"])
def test_perf_analyzer(target, tmp_path, mode):
    options = ["-i", "grpc", "-u", target.address, "-m", "shift", "--shape", "x:2,4", mode]
    options += ["--concurrency-range", 4, "--request-count", 200, "-f", tmp_path / "report.csv"]
    printed = succeeded(run(*PERF_ANALYZER, *options))
    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(report["Inferences/Second"]) > 0
    assert "Successful request count" in printed
    method = "ModelStreamInfer" if mode == "--streaming" else "ModelInfer"
    assert target.metric("kiln_requests_total", method=method, code="OK") >= 200
    assert target.metric("kiln_requests_total") == target.metric("kiln_requests_total", code="OK")
