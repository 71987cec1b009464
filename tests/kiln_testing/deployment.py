"""What is in deploy/: the chart as Helm renders it, and the queries of the rules and dashboard."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from kiln_testing.programs import Finished, run, succeeded
from kiln_testing.protocol import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/kiln"
HELM = ROOT / ".deps/helm/bin/helm"

# Everything that can be on at once.
ALL_OPTIONS: dict[str, Any] = {
    "image": {"digest": "sha256:" + "0" * 64, "pullPolicy": "Never", "pullSecrets": ["pull"]},
    "resources": {"limits": {"cpu": None}},
    "modelIds": ["shop/embedder@main"],
    "precision": "f32",
    "hub": {
        "tokenSecret": "hub-token",
        "endpoint": "https://mirror.example:8443/hub",
        "caSecret": "hub-ca",
        "cache": {"existingClaim": "cache", "accessMode": "ReadWriteMany"},
    },
    "models": {
        "persistence": {"enabled": True, "accessMode": "ReadWriteMany", "storageClass": "shared"},
        "initContainer": {"image": "fetcher", "env": [{"name": "SOURCE", "value": "bucket"}]},
        "subPath": "production",
        "pollInterval": "100ms",
    },
    "tls": {"secret": "tls", "clientCaSecret": "client-ca"},
    "tokens": {"secret": "token", "adminSecret": "admin-token"},
    "shutdown": {"delaySeconds": 2, "drainSeconds": 60},
    "flags": {"max-request-bytes": 50_000_000, "bdp-probe": False},
    "env": [{"name": "ONEDNN_MAX_CPU_ISA", "value": "AVX2"}],
    "service": {"type": "LoadBalancer", "port": 443, "annotations": {"team": "search"}},
    "http": {"enabled": True, "port": 8443},
    "test": {"serverName": "kiln-headless", "caSecret": "client-ca", "clientSecret": "caller"},
    "autoscaling": {
        "enabled": True,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 600}},
        "metrics": [
            {
                "type": "Pods",
                "pods": {
                    "metric": {"name": "kiln_queued_requests"},
                    "target": {"type": "AverageValue", "averageValue": "4"},
                },
            }
        ],
    },
    "disruptionBudget": {"maxUnavailable": "25%"},
    "networkPolicy": {
        "callers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}],
        "egress": [{"ports": [{"port": 15012}]}],
        "hubPeers": [{"ipBlock": {"cidr": "198.51.100.0/24"}}],
    },
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "serviceAccountName": "models",
    "podAnnotations": {"note": "a: b # c"},
    "podLabels": {"team": "search", "app.kubernetes.io/name": "ignored"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "topologySpreadConstraints": [
        {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "priorityClassName": "serving",
}


def helm(*arguments: object, values: Mapping[str, Any] | None = None) -> Finished:
    assert HELM.exists(), "./dev test installs Helm"
    return run(HELM, *arguments, "--values", "-", input=json.dumps(values or {}))


def render(values: Mapping[str, Any] | None = None, release: str = "kiln") -> dict[str, Any]:
    """The chart's objects by kind, but for "Headless" and "Repair", and the Pod "Test"."""
    text = succeeded(helm("template", release, CHART, values=values))
    objects = filter(None, yaml.safe_load_all(text))
    component = "app.kubernetes.io/component"
    return {
        each["metadata"]["labels"].get(component, "").title() or each["kind"]: each
        for each in objects
    }


def pod_of(objects: Mapping[str, Any]) -> Any:
    return objects["Deployment"]["spec"]["template"]["spec"]


def kserve_runtime(file: str = "runtime.yaml") -> Any:
    """Its spec, as KServe fills it in for an InferenceService that is named "shift"."""
    text = (DEPLOY / "kserve" / file).read_text()
    return yaml.safe_load(text.replace("{{.Name}}", "shift"))["spec"]


def alert_queries() -> dict[str, str]:
    (group,) = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard_queries() -> dict[str, str]:
    """As Grafana sends them with all chosen. A variable's gives the series with its label."""
    dashboard = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
    queries = {
        f"{panel['id']}{target['refId']} {panel['title']}": target["expr"]
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }
    values = {"__rate_interval": "1m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            values[variable["name"]] = variable["allValue"]
            series, label = re.findall(r"^label_values\((.*), (\w+)\)$", variable["query"])[0]
            queries[variable["name"]] = f"{series} unless on ({label}) vector(0)"
    return {
        name: re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], query)
        for name, query in queries.items()
    }
