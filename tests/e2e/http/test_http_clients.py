"""Other people's HTTP clients, unmodified, each in a process of its own."""

import json
import re
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from kiln_testing.image_cases import IMAGE_DATA
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT, text_pb2
from kiln_testing.reference import SHIFT_MANIFEST, write_shift_model

CLIENTS = ROOT / ".deps/clients"
TEXTS = ["Who fires clay? A kiln does, in Kyoto!", "Café 粘土 🔥", "the " * 100]
QUERY = "Who fires clay?"


@pytest.fixture
def run_client(tmp_path):
    assert CLIENTS.exists(), "./dev test installs the clients"
    # No stored token is found, and nothing reports to its makers.
    env = {"HF_HOME": tmp_path, "HF_TOKEN": "", "HF_HUB_DISABLE_TELEMETRY": 1}
    env |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}

    def run_script(script, server, argument=""):
        path = Path(__file__).parent / "clients" / script
        address = server.http_address
        return succeeded(run(CLIENTS / "bin/python", "-E", path, address, argument, env=env))

    return run_script


@pytest.fixture(scope="module")
def expected(web):
    """The texts, and what gRPC makes of them."""

    def call(method, **fields):
        request = getattr(text_pb2, f"{method}Request")(texts=TEXTS, **fields)
        response = getattr(web.text, method)(request)
        return MessageToDict(response, always_print_fields_with_no_presence=True)

    return json.dumps(
        {
            "texts": TEXTS,
            "query": QUERY,
            "vectors": [each["values"] for each in call("Embed")["embeddings"]],
            "ranking": call("Rerank", query=QUERY, scores="PROBABILITIES")["results"],
            "labels": call("Classify")["results"][0]["labels"],
            "entities": call("Tag")["results"][0]["entities"],
            "tokens": call("Tag", aggregation="NONE", keep_outside=True)["results"][0]["entities"],
            "answers": call("Answer", question=QUERY, top_k=3)["results"][0]["answers"],
        }
    )


@pytest.mark.parametrize("client", ["openai", "cohere", "langchain", "huggingface_hub"])
def test_a_text_client(web, run_client, expected, client):
    run_client(f"with_{client}.py", web, expected)


def test_the_clients_that_send_images(photos, run_client):
    run_client("with_images.py", photos, IMAGE_DATA)


@pytest.mark.parametrize("client", ["triton", "kserve"])
def test_a_tensor_client(operate, repository, run_client, client):
    write_shift_model(repository / "shift/2", 2)
    (repository / "shift/pin").write_text("all")
    write_shift_model(repository / "half", 1, SHIFT_MANIFEST.replace("FP32", "FP16"))
    run_client(f"with_{client}.py", operate().server, ADMIN_TOKEN)


def test_openapi_is_valid_and_true_of_each_route(web, run_client):
    listed = set(run_client("with_openapi.py", web).splitlines())
    page = (ROOT / "docs/http.md").read_text()
    documented = set()
    for method, path in re.findall(r"`(GET|POST) (\S+)`", page):
        forms = ["/v2/models/NAME", "/v2/models/NAME/versions/{version}"]
        paths = [form + path[1:] for form in forms] if path.startswith("M") else [path]
        documented |= {f"{method} {each.replace('NAME', '{model}')}" for each in paths}
    assert listed == documented
