"""The Helm chart as rendered. tests/deploy installs it on an API server and runs its Pod."""

import re
import shutil

import pytest
import yaml
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.deployment import ALL_OPTIONS, CHART, helm, kserve_runtime, pod_of, render
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.pages import blocks
from kiln_testing.programs import BIN, assert_failed, eventually, kiln, run, succeeded
from kiln_testing.reference import write_shift_model

CLAIM = {"persistence": {"enabled": True}}
BY_NAME = {"modelIds": ["shop/embedder"]}
SERVICES = ("Service", "Headless", "Repair")


@pytest.fixture(scope="module")
def defaults():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(ALL_OPTIONS)


def flags_of(objects):
    return dict(flag.split("=", 1) for flag in pod_of(objects)["containers"][0]["args"])


def test_helm_finds_nothing_wrong():
    succeeded(helm("lint", "--strict", CHART, values=ALL_OPTIONS))


def test_the_manifests_name_this_version_of_the_image(defaults):
    image = "kiln:" + succeeded(run(BIN / "kiln-server", "--version")).split()[-1]
    specs = [pod_of(defaults), defaults["Test"]["spec"]]
    specs += [kserve_runtime(), kserve_runtime("runtime-http.yaml")]
    assert {spec["containers"][0]["image"] for spec in specs} == {image}


def test_the_server_has_every_flag_that_the_chart_gives_it(everything):
    known = re.findall(r"--[a-z-]+", succeeded(run(BIN / "kiln-server", "--help")))
    assert flags_of(everything).keys() <= set(known)
    assert flags_of(everything)["--max-request-bytes"] == "50000000"


def test_every_selector_finds_its_own_releases_pods_alone(everything):
    own = everything["Deployment"]["spec"]["template"]["metadata"]["labels"]
    other = render(release="other")["Deployment"]["spec"]["template"]["metadata"]["labels"]
    test = everything["Test"]["metadata"]["labels"]
    for kind in ("Deployment", *SERVICES, "PodDisruptionBudget", "NetworkPolicy"):
        spec = everything[kind]["spec"]
        selector = spec.get("selector") or spec["podSelector"]
        labels = selector.get("matchLabels", selector).items()
        assert [labels <= each.items() for each in (own, other, test)] == [True, False, False], kind


def test_the_metrics_are_scraped_once_and_not_exposed_by_the_load_balancer(everything):
    monitor = everything["ServiceMonitor"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    for kind, scraped in {"Service": False, "Headless": True, "Repair": False}.items():
        ports = [port["name"] for port in everything[kind]["spec"]["ports"]]
        assert (wanted <= everything[kind]["metadata"]["labels"].items()) == scraped
        assert (monitor["endpoints"][0]["port"] in ports) == scraped


def test_only_the_service_for_repairs_lists_a_pod_that_is_not_ready(defaults, everything):
    for objects in (defaults, everything):
        specs = {kind: objects[kind]["spec"] for kind in SERVICES}
        listing = [kind for kind, spec in specs.items() if spec.get("publishNotReadyAddresses")]
        assert listing == ["Repair"]
        # No load balancer exposes it, and it leads to the port that the network policy guards.
        assert (specs["Repair"]["clusterIP"], specs["Repair"].get("type")) == ("None", None)
        assert specs["Repair"]["ports"] == specs["Headless"]["ports"][:1]


@pytest.mark.parametrize("repair", ["upload", "pin"])
def test_a_replica_that_is_not_ready_takes_the_calls_that_repair_it(launch, tmp_path, repair):
    write_shift_model(tmp_path / "models/shift/1", 1)
    (tmp_path / "models/shift/pin").write_text("2")
    (tmp_path / "token").write_text(ADMIN_TOKEN)
    server = launch("--models", tmp_path / "models", "--admin-token-file", tmp_path / "token")
    server.connect(until="listening")
    eventually(lambda: "FAILED" in server.kiln("models").stdout)
    assert server.health() == "NOT_SERVING"
    calls = {
        "upload": ["upload", "shift", write_shift_model(tmp_path / "good", 2)],
        "pin": ["load", "shift", "--pin", 1],
    }
    succeeded(server.kiln(*calls[repair], "--token-file", tmp_path / "token"))
    eventually(lambda: server.health() == "SERVING")


def test_the_notes_name_the_headless_services(defaults):
    notes = succeeded(helm("install", "kiln", CHART, "--dry-run=client")).split("NOTES:")[1]
    for kind in ("Headless", "Repair"):
        assert "{name}.{namespace}.svc:9000".format(**defaults[kind]["metadata"]) in notes


def test_the_drain_fits_the_grace_period(defaults, everything):
    for objects in (defaults, everything):
        flags = flags_of(objects)
        needed = sum(int(flags[name][:-1]) for name in ("--shutdown-delay", "--drain-timeout"))
        assert pod_of(objects)["terminationGracePeriodSeconds"] > needed


def test_an_upgrade_leaves_the_replicas_to_the_autoscaler(defaults, everything):
    assert defaults["Deployment"]["spec"]["replicas"] == 1
    assert "replicas" not in everything["Deployment"]["spec"]


@pytest.mark.parametrize("admin", ["", "admin"])
def test_the_claim_is_writable_only_for_admins_and_moves_with_its_one_pod(admin):
    objects = render({"models": CLAIM, "tokens": {"adminSecret": admin}})
    assert pod_of(objects)["containers"][0]["volumeMounts"][0]["readOnly"] == (not admin)
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}


def test_an_existing_claim_is_not_made_again():
    objects = render({"models": {"persistence": {"enabled": True, "existingClaim": "mine"}}})
    assert "PersistentVolumeClaim" not in objects
    assert pod_of(objects)["volumes"][0]["persistentVolumeClaim"]["claimName"] == "mine"


def test_no_peers_means_nobody_and_only_an_init_container_may_connect_out(defaults):
    assert "egress" not in defaults["NetworkPolicy"]["spec"]
    values = {"networkPolicy": {"callers": []}, "models": {"initContainer": {"image": "fetcher"}}}
    policy = render(values)["NetworkPolicy"]["spec"]
    assert [rule["ports"][0]["port"] for rule in policy["ingress"]] == [9464]
    assert policy["egress"] == [{}]


def variables_of(objects):
    return {each["name"]: each.get("value") for each in pod_of(objects)["containers"][0]["env"]}


def mounted_at(objects, path):
    """The server's mount at `path`, and its volume."""
    pod = pod_of(objects)
    (mount,) = (each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == path)
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    return mount, volume


def test_model_ids_replace_the_examples_and_have_a_cache_and_a_token():
    ids = ["shop/embedder", "best=shop/reranker@refs/pr/1"]
    objects = render({"modelIds": ids, "precision": "int8", "hub": {"tokenSecret": "mine"}})
    flags, variables = pod_of(objects)["containers"][0]["args"], variables_of(objects)
    assert [flag.removeprefix("--model-id=") for flag in flags if "--model" in flag] == ids
    assert (flags_of(objects)["--precision"], variables["KILN_MODELS"]) == ("int8", "")
    mount, volume = mounted_at(objects, variables["HF_HOME"])
    assert (mount["readOnly"], volume["emptyDir"]) == (False, {"sizeLimit": "10Gi"})
    folder, name = variables["HF_TOKEN_PATH"].rsplit("/", 1)
    secret = mounted_at(objects, folder)[1]["secret"]
    assert (secret["secretName"], secret["items"]) == ("mine", [{"key": "token", "path": name}])


def test_an_offline_cache_is_read_only_and_opens_nothing():
    objects = render(BY_NAME | {"hub": {"offline": True, "cache": {"existingClaim": "mine"}}})
    mount, volume = mounted_at(objects, variables_of(objects)["HF_HOME"])
    assert (mount["readOnly"], volume["persistentVolumeClaim"]["claimName"]) == (True, "mine")
    assert variables_of(objects)["HF_HUB_OFFLINE"] == "1"
    assert "egress" not in objects["NetworkPolicy"]["spec"]
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}


def test_a_rollout_has_time_to_download():
    objects = render(BY_NAME | {"hub": {"downloadSeconds": 7200}})
    assert objects["Deployment"]["spec"]["progressDeadlineSeconds"] > 7200


@pytest.mark.parametrize(
    ("endpoint", "ports"),
    [
        ("", [443]),
        ("https://mirror.example/a:1", [443]),
        ("http://mirror.example", [443, 80]),
        ("http://[2001:db8::1]", [443, 80]),
        ("https://[2001:db8::1]:8443/hub", [443, 8443]),
    ],
)
def test_model_ids_open_dns_and_the_hubs_ports_alone(endpoint, ports):
    policy = render(BY_NAME | {"hub": {"endpoint": endpoint}})["NetworkPolicy"]["spec"]
    assert policy["egress"] == [
        {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]},
        {"ports": [{"port": port, "protocol": "TCP"} for port in ports]},
    ]


def test_the_users_egress_rules_stay_beside_the_hubs(everything):
    own, _, hub = everything["NetworkPolicy"]["spec"]["egress"]
    given = ALL_OPTIONS["networkPolicy"]
    assert ([own], hub["to"]) == (given["egress"], given["hubPeers"])


def test_http_is_off_by_default(defaults):
    assert "8080" not in str(defaults) and "--http-address" not in flags_of(defaults)


def test_http_reaches_the_callers_of_grpc_through_the_service(everything):
    listening = int(flags_of(everything)["--http-address"].split(":")[1])
    assert {"name": "http", "containerPort": listening} in pod_of(everything)["containers"][0][
        "ports"
    ]
    port = {"name": "http", "port": 8443, "targetPort": "http", "appProtocol": "https"}
    assert port in everything["Service"]["spec"]["ports"]
    callers = everything["NetworkPolicy"]["spec"]["ingress"][0]
    assert [each["port"] for each in callers["ports"]] == [9000, listening]


def test_the_test_calls_the_service_as_the_policy_allows_and_lacks_the_servers_key(everything):
    test, service = everything["Test"], everything["Service"]
    assert test["metadata"]["annotations"]["helm.sh/hook"] == "test"
    address = "--address={name}.{namespace}.svc:443".format(**service["metadata"])
    assert address in test["spec"]["containers"][0]["args"]
    *_, peer = everything["NetworkPolicy"]["spec"]["ingress"][0]["from"]
    assert peer["podSelector"]["matchLabels"].items() <= test["metadata"]["labels"].items()
    (volume,) = render({"tls": {"secret": "tls"}})["Test"]["spec"]["volumes"]
    assert [item["key"] for item in volume["secret"]["items"]] == ["ca.crt"]


@pytest.mark.parametrize("embedders", [[], ["first", "second"]])
def test_the_test_embeds_with_each_model_that_can(serve, tmp_path, embedders):
    token = tmp_path / "token/token"
    token.parent.mkdir()
    token.write_text("the-token\n")
    ids = [TEXT_MODELS / "reranker", *(f"{name}={TEXT_MODELS}/embedder" for name in embedders)]
    server = serve("--token-file", token, *(f"--model-id={each}" for each in ids))
    (container,) = render({"tokens": {"secret": "token"}})["Test"]["spec"]["containers"]
    arguments = [each.replace("/secrets", str(tmp_path)) for each in container["args"]]
    arguments = [re.sub("(?<=--address=).*", server.address, each) for each in arguments]

    succeeded(kiln(*arguments))
    assert server.metric("kiln_texts_total") == len(embedders)
    assert all(server.metric("kiln_texts_total", model=name) == 1 for name in embedders)
    tokenless = kiln(*(each for each in arguments if not each.startswith("--token-file")))
    assert_failed(tokenless, "UNAUTHENTICATED")


@pytest.mark.parametrize("release", ["a.b" + "c" * 50, "2026-kiln", "7"])
def test_any_release_name_gives_valid_and_distinct_services(release):
    objects = render(release=release)
    names = {objects[kind]["metadata"]["name"] for kind in SERVICES}
    assert len(names) == 3
    assert all(re.fullmatch("[a-z][-a-z0-9]{,61}[a-z0-9]", name) for name in names)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"replica": 2}, "replica"),
        ({"tls": {"secretName": "tls"}}, "secretName"),
        ({"resources": {"limits": {"memory": None}}}, "memory"),
        ({"flags": {"admin-token-file": "/models/token"}}, "admin-token-file"),
        ({"env": [{"name": "KILN_ADMIN_TOKEN_FILE", "value": "t"}]}, "set tokens.adminSecret"),
        ({"models": {"initContainer": {"command": ["true"]}}}, "image"),
        ({"models": {"name": "../etc", "volume": {"emptyDir": {}}}}, "name"),
        ({"models": {"name": "norm"}}, "need models.persistence, models.volume or"),
        (
            {"models": {"persistence": {"existingClaim": "mine"}}},
            "needs models.persistence.enabled",
        ),
        ({"models": CLAIM | {"volume": {"emptyDir": {}}}}, "not both"),
        ({"tokens": {"adminSecret": "a"}, "models": {"volume": {"emptyDir": {}}}}, "would be lost"),
        ({"tokens": {"adminSecret": "a", "secret": "a"}, "models": CLAIM}, "would be an admin"),
        ({"models": CLAIM, "autoscaling": {"enabled": True}}, "10 replicas cannot share"),
        ({"autoscaling": {"enabled": True, "minReplicas": 11}}, "is above"),
        ({"tls": {"clientCaSecret": "ca"}}, "needs tls.secret"),
        ({"modelIds": "shop/embedder"}, "modelIds"),
        ({"modelIds": ["shop/a shop/b"]}, "modelIds"),
        ({"precision": "fp8"}, "precision"),
        ({"flags": {"model-id": "shop/embedder"}}, "model-id"),
        ({"flags": {"http-address": "0.0.0.0:80"}}, "http-address"),
        ({"env": [{"name": "KILN_HTTP_ADDRESS", "value": "0.0.0.0:80"}]}, "set http.enabled"),
        ({"http": {"enabled": True, "port": 9000}}, "are the same"),
        ({"test": {"caSecret": "ca"}}, "need tls.secret"),
        ({"hub": {"tokenSecret": "a"}}, "need modelIds"),
        (BY_NAME | {"hub": {"endpoint": "mirror.example"}}, "endpoint"),
        (BY_NAME | {"hub": {"offline": True}}, "needs hub.cache.existingClaim"),
        (BY_NAME | {"hub": {"cache": {"accessMode": "ReadOnlyMany"}}}, "set hub.offline"),
        (BY_NAME | {"hub": {"tokenSecret": "a"}, "tokens": {"secret": "a"}}, "would be sent"),
        (
            BY_NAME | {"hub": {"cache": {"existingClaim": "mine"}}, "replicas": 2},
            "ReadWriteOnce: set hub.cache.accessMode",
        ),
        (
            BY_NAME
            | {"hub": {"cache": {"existingClaim": "mine"}}}
            | {"models": {"persistence": {"enabled": True, "existingClaim": "mine"}}},
            "a claim each",
        ),
    ],
)
def test_wrong_values_are_refused(values, reason):
    finished = helm("template", CHART, values=values)
    assert finished.returncode == 1
    assert reason in finished.stderr


@pytest.mark.parametrize("enabled", [True, False])
def test_a_parent_chart_turns_it_on_and_off(tmp_path, enabled):
    shutil.copytree(CHART, tmp_path / "charts/kiln")
    dependency = {"name": "kiln", "version": "*", "condition": "kiln.enabled"}
    parent = {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))
    values = {"global": {"team": "search"}, "kiln": {"enabled": enabled, "replicas": 3}}
    objects = filter(None, yaml.safe_load_all(succeeded(helm("template", tmp_path, values=values))))
    replicas = [each["spec"]["replicas"] for each in objects if each["kind"] == "Deployment"]
    assert replicas == ([3] if enabled else [])


def test_the_manuals_values_are_accepted():
    production, by_name = (
        render(yaml.safe_load(text)) for text in blocks("docs/deploying.md", "yaml")
    )
    assert production["HorizontalPodAutoscaler"]["spec"]["minReplicas"] == 3
    assert {"--model-id", "--http-address"} <= flags_of(by_name).keys()
