"""The chart and KServe's runtime on an API server that enforces Pod Security `restricted`."""

import json
from pathlib import Path

import pytest
import yaml
from cluster import api_server
from kiln_testing.deployment import ALL_OPTIONS, CHART, DEPLOY, helm, kserve_runtime, render
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT

# A stand-in that accepts any content, for the Prometheus Operator's own definition.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: servicemonitors.monitoring.coreos.com }
spec:
  group: monitoring.coreos.com
  names: { kind: ServiceMonitor, plural: servicemonitors }
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
"""
KINDS = "deploy,svc,pvc,hpa,pdb,netpol,servicemonitors"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as started:
        succeeded(started.create(yaml.safe_load(SERVICE_MONITORS)))
        succeeded(started.kubectl("wait", "--for=condition=established", "crd", "--all"))
        succeeded(started.kubectl("create", "priorityclass", "serving", "--value=1"))
        yield started


def create_pod(cluster, namespace, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "kiln-"}, "spec": spec}
    return cluster.create(pod, "--namespace", namespace)


def release(cluster, namespace, command, values):
    """Installs or upgrades, makes a Pod from each template, and returns the kinds there are."""
    where = ["--kubeconfig", cluster.config, "--namespace", namespace]
    afresh = ["--reset-values"] if command == "upgrade" else []
    finished = helm(command, "kiln", CHART, *where, *afresh, values=values)
    succeeded(finished)
    assert not finished.stderr
    objects = cluster.get(KINDS, "--namespace", namespace)["items"]
    succeeded(create_pod(cluster, namespace, objects[0]["spec"]["template"]["spec"]))
    test = render(values)["Test"]
    test["metadata"]["namespace"] = namespace
    succeeded(cluster.create(test, "--dry-run=server"))
    return sorted(each["kind"] for each in objects)


DEFAULT_KINDS = ["Deployment", "NetworkPolicy", "PodDisruptionBudget", *["Service"] * 3]
CLAIM = ["PersistentVolumeClaim"]
ALL_KINDS = sorted([*DEFAULT_KINDS, *CLAIM, "HorizontalPodAutoscaler", "ServiceMonitor"])


def test_the_defaults_install_and_upgrade_to_every_option(cluster):
    namespace = cluster.restricted_namespace("defaults")
    succeeded(cluster.kubectl("create", "serviceaccount", "models", "--namespace", namespace))
    assert release(cluster, namespace, "install", {}) == DEFAULT_KINDS
    assert release(cluster, namespace, "upgrade", {"image": {"tag": "next"}}) == DEFAULT_KINDS
    assert release(cluster, namespace, "upgrade", ALL_OPTIONS) == ALL_KINDS


def test_every_option_installs_and_the_claim_outlasts_the_option(cluster):
    namespace = cluster.restricted_namespace("everything")
    succeeded(cluster.kubectl("create", "serviceaccount", "models", "--namespace", namespace))
    assert release(cluster, namespace, "install", ALL_OPTIONS) == ALL_KINDS
    assert release(cluster, namespace, "upgrade", {}) == sorted(DEFAULT_KINDS + CLAIM)


def test_a_claim_for_one_node_can_be_added_and_taken_away(cluster):
    namespace = cluster.restricted_namespace("one-node")
    claim = {"models": {"persistence": {"enabled": True, "existingClaim": "mine"}}}
    config = {"models": {"name": "norm", "volume": {"configMap": {"name": "norm"}}}}
    for command, values in (("install", {}), ("upgrade", claim), ("upgrade", config)):
        assert release(cluster, namespace, command, values) == DEFAULT_KINDS


@pytest.mark.parametrize("name", ["runtime", "runtime-http"])
def test_kserves_container_is_admitted_but_not_with_privileges(cluster, name):
    namespace = cluster.restricted_namespace(name)
    spec = {"containers": kserve_runtime(f"{name}.yaml")["containers"]}
    succeeded(create_pod(cluster, namespace, spec))
    spec["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert 'violates PodSecurity "restricted' in create_pod(cluster, namespace, spec).stderr


def test_kserves_own_types_have_every_field_of_its_objects():
    objects = [yaml.safe_load(file.read_text()) for file in sorted(DEPLOY.glob("kserve/*.yaml"))]
    misspelt = objects[-1] | {"spec": objects[-1]["spec"] | {"protocolVersion": "v2"}}
    command = ROOT / ".deps/clients/bin/python", "-E", Path(__file__).with_name("kserve_fields.py")
    wrong = succeeded(run(*command, input=json.dumps([*objects, misspelt])))
    assert wrong.split() == ["ServingRuntime.spec.protocolVersion"]
