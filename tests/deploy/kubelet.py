"""Does for one Pod what a kubelet would: its volumes, containers, probes and grace period."""

import http.client
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import grpc
from containers import BUILDER, IMAGE, Container, Storage
from google.protobuf import wrappers_pb2
from kiln_testing.programs import CHANNEL_OPTIONS, PATIENCE, eventually

UNITS = {"Mi": 1 << 20, "Gi": 1 << 30}


def is_serving(address: str, service: str = "") -> bool:
    """As the kubelet asks: on a new connection, with no TLS and no token."""
    options = [*CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        # The wrappers have the wire format of grpc.health.v1's messages.
        request = wrappers_pb2.StringValue(value=service).SerializeToString()
        try:
            reply = channel.unary_unary("/grpc.health.v1.Health/Check")(request, PATIENCE)
        except grpc.RpcError:
            return False
    return wrappers_pb2.Int32Value.FromString(reply).value == 1


def http_status(address: str, path: str, body: Any = None) -> int | None:
    """Of a GET, or of a POST of `body` as JSON. None if nothing answers."""
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        try:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request(
                    "POST", path, json.dumps(body), {"Content-Type": "application/json"}
                )
            return connection.getresponse().status
        except OSError:
            return None


def project(folder: Path, files: Mapping[str, bytes], mode: int, group: int) -> None:
    """Writes a Secret or ConfigMap, or changes all its files at once, by way of links."""
    data = folder / f"..{len(list(folder.iterdir()))}"
    data.mkdir()
    for name, content in files.items():
        (data / name).write_bytes(content)
        (data / name).chmod(mode)
        os.chown(data / name, 0, group)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..new").symlink_to(data.name)
    (folder / "..new").replace(folder / "..data")


class Pod:
    """`sources` has the files of each Secret and ConfigMap, and the folder of each claim.

    The first container runs Kiln's image, and an init container the builder's.
    """

    def __init__(self, spec: Any, sources: Mapping[str, Any], storage: Storage, folder: Path):
        self.spec, self._storage, self._folder = spec, storage, folder
        self._security = spec.get("securityContext", {})
        self._volumes: dict[str, Path] = {}
        self.update(sources)

    def update(self, sources: Mapping[str, Any]) -> None:
        group = self._security.get("fsGroup", 0)
        for volume in self.spec.get("volumes") or []:
            folder = self._folder / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            if claim := volume.get("persistentVolumeClaim"):
                folder = sources[claim["claimName"]]
                os.chown(folder, 0, group)
                folder.chmod(0o2775)
            elif secret := volume.get("secret"):
                keys = sources[secret["secretName"]]
                items = secret["items"]
                if secret.get("optional"):
                    items = [item for item in items if item["key"] in keys]
                files = {item["path"]: keys[item["key"]] for item in items}
                project(folder, files, secret["defaultMode"], group)
            elif config := volume.get("configMap"):
                project(folder, sources[config["name"]], 0o644, group)
            else:
                assert "emptyDir" in volume
                folder.chmod(0o777)
            self._volumes[volume["name"]] = folder

    def _mounts(self, container: Any) -> Iterator[str]:
        for mount in container.get("volumeMounts") or []:
            top = self._volumes[mount["name"]]
            folder = top / mount.get("subPath", "")
            if not folder.exists():
                folder.mkdir()
                shutil.copymode(top, folder)
            access = "ro" if mount.get("readOnly") else "rw"
            yield f"--volume={folder}:{mount['mountPath']}:{access}"

    def _flags(self, container: Any) -> Iterator[str]:
        security = self._security | container["securityContext"]
        if "runAsUser" in security:
            yield f"--user={security['runAsUser']}:{security['runAsGroup']}"
        if "fsGroup" in security:
            yield f"--group-add={security['fsGroup']}"
        if security["readOnlyRootFilesystem"]:
            yield from ("--read-only", "--read-only-tmpfs=false")
        if not security["allowPrivilegeEscalation"]:
            yield "--security-opt=no-new-privileges"
        yield from (f"--cap-drop={name}" for name in security["capabilities"]["drop"])

        limits, requests = (container["resources"][kind] for kind in ("limits", "requests"))
        memory = int(limits["memory"][:-2]) * UNITS[limits["memory"][-2:]]
        yield from (f"--memory={memory}", f"--memory-swap={memory}")
        if "cpu" in limits:
            yield f"--cpus={limits['cpu']}"
        for variable in container.get("env") or []:
            if source := variable.get("valueFrom"):
                assert source["resourceFieldRef"]["resource"] == "requests.cpu"
            value = math.ceil(float(requests["cpu"])) if source else variable["value"]
            yield f"--env={variable['name']}={value}"
        if "command" in container:
            yield f"--entrypoint={json.dumps(container['command'])}"
        yield from self._mounts(container)

    @contextmanager
    def running(self, ipv6: bool = False) -> Iterator["Pod"]:
        with ExitStack() as stack:
            link = self._link = stack.enter_context(self._storage.link())
            self.host = link.host6 if ipv6 else link.host

            def start(container: Any, image: str) -> Container:
                flags, arguments = self._flags(container), container.get("args", [])
                created = self._storage.create(link.flag, *flags, image, *arguments)
                stack.callback(created.remove)
                return created.start()

            for container in self.spec.get("initContainers", []):
                started = start(container, BUILDER)
                assert started.wait() == 0, started.log()
            self.container = start(self.spec["containers"][0], IMAGE)
            try:
                yield self
            except BaseException:
                print(self.container.log())
                raise

    def run_against(self, server: "Pod", service: str) -> tuple[int, str]:
        """Runs a Pod to its end, with the name `service` leading to `server`. Returns its exit
        status and its log."""
        (container,) = self.spec["containers"]
        name = f"--add-host={service}:{server.host.strip('[]')}"
        flags = [server._link.flag, name, *self._flags(container)]
        created = self._storage.create(*flags, IMAGE, *container["args"])
        try:
            return created.start().wait(), created.log()
        finally:
            created.remove()

    def probe(self, kind: str) -> bool:
        probe = self.spec["containers"][0][f"{kind}Probe"]
        if target := probe.get("httpGet"):
            return http_status(f"{self.host}:{target['port']}", target["path"]) == 200
        target = probe["grpc"]
        return is_serving(f"{self.host}:{target['port']}", target.get("service", ""))

    def await_ready(self) -> None:
        if "startupProbe" in self.spec["containers"][0]:
            eventually(lambda: self.probe("startup"))
        eventually(lambda: self.probe("readiness"))
        assert self.probe("liveness")

    def address(self, name: str) -> str:
        (port,) = (each for each in self.spec["containers"][0]["ports"] if each["name"] == name)
        return f"{self.host}:{port['containerPort']}"
