"""KServe's objects against what Knative admits with its default features.

KServe's default mode makes a Knative Service of them. The lists follow pkg/apis/serving in
knative/serving: fieldmask.go and k8s_validation.go. tests/deploy checks KServe's own types.
"""

import pytest
import yaml
from kiln_testing.deployment import DEPLOY


def fields(names, **nested):
    return dict.fromkeys(names.split()) | nested


PROBE = fields(
    "exec httpGet tcpSocket initialDelaySeconds timeoutSeconds periodSeconds successThreshold "
    "failureThreshold",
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
    return yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())["spec"]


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


def test_the_one_port_is_for_grpc_and_no_listener_takes_one_of_knatives(runtime):
    (container,) = runtime["containers"]
    (port,) = container["ports"]
    flags = dict(flag.split("=") for flag in container["args"])
    listeners = {flag: int(flags[flag].split(":")[1]) for flag in flags if "address" in flag}
    assert port == {"name": "h2c", "containerPort": listeners["--address"], "protocol": "TCP"}
    assert not RESERVED_PORTS & set(listeners.values())
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe]["grpc"]["port"] == port["containerPort"]
