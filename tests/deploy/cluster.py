"""A real kube-apiserver on etcd. With no controllers or nodes, it admits objects and runs none."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kiln_testing.pki import write_certificates
from kiln_testing.programs import Finished, environment, eventually, run, succeeded

HOST = "127.0.0.1"
PORT = 16443


@contextmanager
def daemon(log: Path, *command: object) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as file:
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, stdout=file, stderr=file, env=environment())
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Cluster:
    def __init__(self, config: Path) -> None:
        self.config = config

    def kubectl(self, *arguments: object, **options: Any) -> Finished:
        own = ["--kubeconfig", self.config, "--cache-dir", self.config.with_name("cache")]
        return run("kubectl", *own, *arguments, **options)

    def create(self, manifest: Any, *flags: object) -> Finished:
        """An unknown field is an error, and so is a warning."""
        strict = ["--validate=strict", "--warnings-as-errors", "--filename=-"]
        return self.kubectl("create", *strict, *flags, input=json.dumps(manifest))

    def get(self, *arguments: object) -> Any:
        return json.loads(succeeded(self.kubectl("get", "--output=json", *arguments)))

    def restricted_namespace(self, name: str) -> str:
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": name, "labels": labels}
        succeeded(self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        succeeded(self.kubectl("create", "serviceaccount", "default", "--namespace", name))
        return name


@contextmanager
def api_server(folder: Path) -> Iterator[Cluster]:
    pki, token = write_certificates(folder / "pki", f"IP:{HOST}"), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://{HOST}:{PORT}", "certificate-authority": str(pki / "ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "trial", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "trial", "context": {"cluster": "trial", "user": "admin"}}],
        "current-context": "trial",
    }
    cluster = Cluster(folder / "config")
    cluster.config.touch(0o600)
    cluster.config.write_text(json.dumps(config))

    store = f"http://{HOST}:12379"
    etcd = [f"--data-dir={folder / 'etcd'}", f"--listen-peer-urls=http://{HOST}:12380"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    flags = {
        "etcd-servers": store,
        "bind-address": HOST,
        "advertise-address": HOST,
        "secure-port": PORT,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.0.0.0/24",
        "tls-cert-file": pki / "tls.crt",
        "tls-private-key-file": pki / "tls.key",
        "token-auth-file": folder / "tokens",
        "service-account-issuer": "trial",
        "service-account-key-file": pki / "client.crt",
        "service-account-signing-key-file": pki / "client.key",
    }
    with ExitStack() as stack:
        stack.enter_context(daemon(folder / "etcd.log", "etcd", *etcd))
        log, arguments = folder / "apiserver.log", (f"--{k}={v}" for k, v in flags.items())
        process = stack.enter_context(daemon(log, "kube-apiserver", *arguments))
        eventually(lambda: process.poll() is not None or "Serving securely" in log.read_text())
        assert process.poll() is None, log.read_text()
        eventually(lambda: cluster.kubectl("get", "--raw=/readyz").returncode == 0)
        yield cluster
