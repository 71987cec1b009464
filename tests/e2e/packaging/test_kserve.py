"""KServe's objects against what Knative admits with its default features.

KServe's default mode makes a Knative Service of them. The lists follow pkg/apis/serving in
knative/serving: fieldmask.go and k8s_validation.go. tests/deploy checks KServe's own types.
"""

import pytest
import yaml
from kiln_testing.deployment import DEPLOY, kserve_runtime
from kiln_testing.programs import succeeded
from kiln_testing.reference import write_shift_model


def fields(names, **nested):
    return dict.fromkeys(names.split()) | nested


PROBE = fields(
    "exec tcpSocket initialDelaySeconds timeoutSeconds periodSeconds successThreshold "
    "failureThreshold",
    httpGet=fields("host path port scheme httpHeaders"),
    grpc=fields("port service"),
)
CONTAINER = fields(
    "name image imagePullPolicy command args workingDir envFrom terminationMessagePath "
    "terminationMessagePolicy",
    env=fields("name value", valueFrom=fields("configMapKeyRef secretKeyRef")),
    ports=fields("name containerPort protocol"),
    readinessProbe=PROBE,
    livenessProbe=PROBE,
    startupProbe=PROBE,
    resources=fields("requests limits"),
    volumeMounts=fields("name mountPath subPath readOnly"),
    securityContext=fields(
        "allowPrivilegeEscalation readOnlyRootFilesystem runAsUser runAsGroup runAsNonRoot "
        "seccompProfile",
        capabilities=fields("drop"),
    ),
)
POD = fields(
    "serviceAccountName imagePullSecrets enableServiceLinks",
    containers=CONTAINER,
    volumes=fields("name secret configMap projected emptyDir"),
)
# With the fields that KServe keeps to itself. It mounts a storageUri by changing the Pod, which
# Knative does not see.
RUNTIME = POD | fields("annotations labels supportedModelFormats protocolVersions")
PREDICTOR = POD | fields(
    "minReplicas maxReplicas",
    model=CONTAINER | fields("modelFormat runtime protocolVersion storageUri"),
)
SPECS = {"ServingRuntime": RUNTIME, "InferenceService": {"predictor": PREDICTOR}}
# Those of Knative's proxy, which shares the Pod.
RESERVED_PORTS = {8008, 8012, 8013, 8022, 9090, 9091}


def refused_fields(value, allowed, path="spec"):
    if isinstance(value, list):
        return [found for item in value for found in refused_fields(item, allowed, path)]
    refused = [f"{path}.{name}" for name in value if name not in allowed]
    for name, nested in allowed.items():
        if nested and name in value:
            refused += refused_fields(value[name], nested, f"{path}.{name}")
    return refused


@pytest.fixture
def runtime():
    return kserve_runtime()


@pytest.mark.parametrize("file", sorted(DEPLOY.glob("kserve/*.yaml")), ids=lambda file: file.name)
def test_knative_admits_every_field(file):
    for each in yaml.safe_load_all(file.read_text()):
        assert refused_fields(each["spec"], SPECS[each["kind"]]) == []


def test_a_field_that_knative_refuses_is_found_at_any_depth(runtime):
    runtime["nodeSelector"] = {"kubernetes.io/arch": "amd64"}
    runtime["containers"][0]["securityContext"]["capabilities"]["add"] = ["SYS_NICE"]
    assert refused_fields(runtime, RUNTIME) == [
        "spec.nodeSelector",
        "spec.containers.securityContext.capabilities.add",
    ]


@pytest.mark.parametrize(
    ("file", "protocol", "name", "listener", "kind"),
    [
        ("runtime.yaml", "grpc-v2", "h2c", "--address", "grpc"),
        ("runtime-http.yaml", "v2", "http1", "--http-address", "httpGet"),
    ],
)
def test_the_one_port_is_the_protocols_and_no_listener_takes_one_of_knatives(
    file, protocol, name, listener, kind
):
    runtime = kserve_runtime(file)
    assert runtime["protocolVersions"] == [protocol]
    (container,) = runtime["containers"]
    (port,) = container["ports"]
    flags = dict(flag.split("=") for flag in container["args"])
    listeners = {flag: int(flags[flag].split(":")[1]) for flag in flags if "address" in flag}
    assert port == {"name": name, "containerPort": listeners[listener], "protocol": "TCP"}
    assert not RESERVED_PORTS & set(listeners.values())
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe][kind]["port"] == port["containerPort"]


@pytest.mark.parametrize(
    ("folder", "own_flags", "served"),
    [
        (".", [], "shift"),
        ("1", [], "shift"),
        ("1", ["--model-name=models"], "models"),
        ("norm/1", [], "norm"),
    ],
)
def test_a_lone_model_takes_the_services_name_and_a_repositorys_keep_theirs(
    runtime, serve, tmp_path, folder, own_flags, served
):
    """KServe puts an InferenceService's own flags after the runtime's."""
    write_shift_model(tmp_path / "models" / folder, 1)
    flags = [flag for flag in runtime["containers"][0]["args"] if flag.startswith("--model")]
    server = serve(*(flag.replace("/mnt", str(tmp_path)) for flag in flags), *own_flags)
    _, row = succeeded(server.kiln("models")).splitlines()
    assert row.split()[:3] == [served, "1", "READY"]
