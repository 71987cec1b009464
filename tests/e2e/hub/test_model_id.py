"""--model-id, --model-name and --precision."""

import json
import os
import shutil
import socket
from pathlib import Path

import grpc
import pytest
from kiln_testing.cases import MODELS, TEXT_MODELS, assert_matches, read_case
from kiln_testing.folders import describe
from kiln_testing.mock_hub import Answer
from kiln_testing.operating import ADMIN_TOKEN, Admin, files_of, tree
from kiln_testing.programs import BIN, assert_failed, eventually, kiln, run, succeeded
from kiln_testing.protocol import models_pb2
from kiln_testing.reference import SHIFT_MANIFEST, write_shift_model

ID = "pottery/glaze"
WEIGHTS = "model.safetensors"
SENTENCES = MODELS / "hub/bert_sentences"
CLASSIFIER = MODELS / "hub/bert_classifier"


@pytest.fixture
def admin_flags(tmp_path):
    (tmp_path / "admin.token").write_text(ADMIN_TOKEN)
    return ["--admin-token-file", tmp_path / "admin.token"]


def server_run(*flags, **options):
    return run(
        BIN / "kiln-server",
        "--address=127.0.0.1:0",
        "--metrics-address=127.0.0.1:0",
        *flags,
        **options,
    )


def names(server):
    return [each.name for each in server.models.List(models_pb2.ListRequest()).models]


def refused(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return f"{caught.value.code().name}: {caught.value.details()}"


def stamps(folder):
    return {path: os.lstat(folder / path).st_ctime_ns for path in [".", *tree(folder)]}


def test_a_model_on_the_hub_answers_to_its_name_and_its_id(hub, serve):
    commit = hub.publish(ID, files_of(SENTENCES))
    server = serve("--model-id", ID)
    assert names(server) == ["glaze"]
    for model in ("glaze", ID):
        assert_matches(server, model, SENTENCES)
        summary = describe(server, model).summary
        assert (summary.name, summary.hub_id, summary.hub_commit) == ("glaze", ID, commit)


def test_what_is_downloaded_serves_as_the_whole_folder_does(hub, serve):
    folders = [
        *(MODELS / "hub_layouts").iterdir(),
        *TEXT_MODELS.iterdir(),
        MODELS / "hub/timm_basic",
    ]
    flags = []
    for folder in folders:
        hub.publish(f"pottery/{folder.name}", files_of(folder))
        flags += [f"--model-id=pottery/{folder.name}", f"--model-id=whole-{folder.name}={folder}"]
    server = serve(*flags)
    for folder in folders:
        pulled, whole = describe(server, folder.name), describe(server, f"whole-{folder.name}")
        for field in ("inputs", "outputs", "text", "warnings"):
            assert getattr(pulled, field) == getattr(whole, field)
        assert pulled.summary.bytes == whole.summary.bytes
        if (folder / "case.npz").exists():
            assert_matches(server, folder.name, folder)


def test_ids_are_served_beside_a_repository(hub, serve, repository):
    hub.publish(ID, files_of(SENTENCES))
    hub.publish(ID, files_of(CLASSIFIER), "v2")
    ids = [f"--model-id={text}" for text in (f"one={ID}@main", f"two={ID}@v2", f"{CLASSIFIER}/")]
    server = serve("--models", repository, *ids, "--poll-interval=10ms")
    assert names(server) == ["bert_classifier", "one", "shift", "two"]
    assert_matches(server, "one", SENTENCES)
    for model in ("two", f"{ID}@v2", "bert_classifier"):
        assert_matches(server, model, CLASSIFIER)
    assert "several models; name one: one, two" in refused(describe, server, ID)
    assert not describe(server, "bert_classifier").summary.hub_id

    hub.requests.clear()
    write_shift_model(repository / "one/1", 1)
    write_shift_model(repository / "later/1", 1)
    eventually(lambda: "later" in names(server))
    server.wait_for_log('passing over the folder "one"')
    assert_matches(server, "one", SENTENCES)
    assert not hub.requests


def test_the_variable_has_commas_between_ids(hub, serve, tmp_path):
    env = {"KILN_MODEL_ID": f"a={SENTENCES}, b={CLASSIFIER}"}
    assert names(serve(env=env)) == ["a", "b"]
    odd = shutil.copytree(CLASSIFIER, tmp_path / "lr=1,b@2")
    assert names(serve("--model-id", odd, env=env)) == ["lr=1,b@2"]
    assert names(serve("--model-id", odd.name, cwd=tmp_path)) == ["lr=1,b@2"]
    assert names(serve(env={"KILN_MODEL_ID": ""})) == []


def test_bad_flags_are_refused_before_any_request(hub, repository, tmp_path):
    for flags, words in [
        (["--model-id=a/glaze", "--model-id=b/glaze"], 'both be named "glaze"'),
        (["--model-id=pottery/shift", "--models", repository], 'both have a model "shift"'),
        (["--model-id", tmp_path / "absent"], "No such file"),
        (["--model-id", CLASSIFIER / WEIGHTS], "is a file"),
        (["--model-id", f"{CLASSIFIER}@main"], "has no revisions"),
        (["--model-id=a/b/c"], "OWNER/NAME"),
        (["--model-id", ""], "OWNER/NAME"),
        ([f"--model-id==={ID}"], "--model-id"),
        ([f"--model-id=.hidden={ID}"], "cannot be a name"),
        ([f"--model-id={ID}", "--model-name=x"], "NAME=ID"),
        (["--models", CLASSIFIER, "--model-name=a/b"], "cannot be a name"),
        (["--precision=fp8"], "f32, bf16 or int8"),
    ]:
        assert_failed(server_run(*flags), words)
    assert not hub.requests


def test_a_lone_model_takes_the_name_given(serve, repository):
    assert names(serve("--models", repository / "shift", "--model-name=glaze")) == ["glaze"]
    manifest = repository / "shift/1/model.pbtxt"
    assert names(serve("--models", manifest, env={"KILN_MODEL_NAME": "glaze"})) == ["glaze"]
    # KServe gives the flag whatever the folder holds.
    assert names(serve("--models", repository, "--model-name=glaze")) == ["shift"]


@pytest.mark.parametrize("word", ["int8", "BF16"])
def test_the_precision_applies_as_it_does_in_init(serve, tmp_path, word):
    succeeded(kiln("init", CLASSIFIER, "--precision", word, "--out", tmp_path / "models/written"))
    shutil.copytree(CLASSIFIER, tmp_path / "models/imported")
    flags = ["--model-id", f"named={CLASSIFIER}", "--precision", word.swapcase()]
    server = serve("--models", tmp_path / "models", *flags)
    inputs, _ = read_case(CLASSIFIER)
    written = describe(server, "written")
    for model in ("imported", "named"):
        described = describe(server, model)
        assert (described.precision, described.warnings) == (written.precision, written.warnings)
        assert (
            server.infer(model, inputs)["logits"] == server.infer("written", inputs)["logits"]
        ).all()


def test_describe_and_list_give_the_task(serve):
    server = serve("--model-id", TEXT_MODELS / "classifier")
    text = describe(server, "classifier").text
    assert (text.task, text.max_tokens) == (text.CLASSIFY, 48)
    assert text.labels == ["negative", "neutral", "positive"]
    assert server.models.List(models_pb2.ListRequest()).models[0].task == text.CLASSIFY


@pytest.mark.parametrize("kind", ["hub", "folder", "manifest"])
def test_no_call_reads_the_weights_or_writes_the_files(hub, serve, admin_flags, tmp_path, kind):
    home = tmp_path / "hf"
    if kind == "hub":
        hub.publish(ID, files_of(CLASSIFIER))
        succeeded(kiln("pull", ID))
    elif kind == "folder":
        shutil.copytree(CLASSIFIER, home)
    else:
        write_shift_model(home, 1, SHIFT_MANIFEST + "expose_modules: true\n")
    (home / ".upload-left").mkdir()
    (tmp_path / "models").mkdir()
    before = stamps(home)
    flags = ["--model-id", f"m={ID if kind == 'hub' else home}", "--models", tmp_path / "models"]
    admin = Admin(server := serve(*flags, *admin_flags))

    described = describe(server, "m")
    assert not described.weights and not described.summary.exposes_modules
    executed = server.kiln("op", "linear", "x=[[1.0]]", "--weights", "m:classifier")
    assert_failed(executed, "expose")
    assert "exposes no weights" in refused(admin.export, "m")
    assert "--model-id" in refused(admin.load, "m", pin={"all": True})
    assert "--model-id" in refused(admin.upload, "m", files_of(CLASSIFIER))
    token = ["--token-file", admin_flags[1]]
    assert_failed(server.kiln("train", "start", "m", *token), "--model-id")
    admin.unload("m")
    assert admin.states("m") == {1: "UNLOADED"}
    admin.load("m")
    assert admin.states("m") == {1: "READY"}
    assert stamps(home) == before and not tree(tmp_path / "models")


def test_a_folder_with_no_graph_does_not_load(tmp_path):
    (tmp_path / "bare").mkdir()
    shutil.copy(CLASSIFIER / WEIGHTS, tmp_path / "bare")
    finished = server_run("--model-id", tmp_path / "bare")
    assert finished.returncode == 1 and '"bare" did not load' in finished.stderr.splitlines()[-1]


def test_load_takes_what_was_pulled_and_sends_no_request(hub, serve, admin_flags, cache):
    hub.publish(ID, files_of(SENTENCES))
    admin = Admin(server := serve("--model-id", ID, *admin_flags))
    commit = hub.publish(ID, files_of(CLASSIFIER))
    hub.requests.clear()
    admin.load(ID)
    assert_matches(server, ID, SENTENCES)
    assert not hub.requests

    succeeded(kiln("pull", ID))
    hub.requests.clear()
    assert [each.hub_commit for each in admin.load(ID).models] == [commit]
    assert_matches(server, ID, CLASSIFIER)
    shutil.rmtree(cache)
    assert "kiln pull" in refused(admin.load, "glaze")
    assert "without --models" in refused(admin.load, "slip")
    assert_matches(server, ID, CLASSIFIER)
    assert not hub.requests


def test_the_server_is_live_but_not_ready_during_a_download(hub, launch):
    hub.publish(ID, files_of(SENTENCES))
    hub.stall(WEIGHTS, 100)
    server = launch("--model-id", ID).connect(until="listening")
    eventually(lambda: WEIGHTS in hub.downloads())
    assert (server.health("liveness"), server.health()) == ("SERVING", "NOT_SERVING")
    assert (
        server.models.List(models_pb2.ListRequest()).models[0].state
        == models_pb2.ModelSummary.LOADING
    )
    assert refused(describe, server, ID) == 'UNAVAILABLE: model "glaze" is loading'
    hub.gate.set()
    server.wait_for_log("ready: ")
    assert_matches(server, ID, SENTENCES)


def test_sigterm_ends_a_download_without_the_shutdown_delay(hub, launch):
    hub.publish(ID, files_of(SENTENCES))
    hub.stall(WEIGHTS, 100)
    server = launch("--model-id", ID, "--shutdown-delay=1h")
    eventually(lambda: WEIGHTS in hub.downloads())
    server.process.terminate()
    assert server.wait() == 0


def test_unload_ends_a_download(hub, launch, admin_flags):
    hub.publish(ID, files_of(SENTENCES))
    hub.stall(WEIGHTS, 100)
    server = launch("--model-id", ID, *admin_flags, env={"HF_HUB_DOWNLOAD_TIMEOUT": 3600})
    admin = Admin(server.connect(until="listening"))
    eventually(lambda: WEIGHTS in hub.downloads())
    admin.unload(ID)
    assert admin.states("glaze") == {1: "UNLOADED"} and server.health() == "SERVING"


def test_a_failed_id_ends_the_server_unless_it_is_ready_when_all_are_tried(hub, serve, launch):
    flags = ["--model-id", CLASSIFIER, "--model-id", ID]
    server = launch(*flags)
    assert server.wait() == 1
    assert f'"glaze" did not load: {ID}: ' in server.log.splitlines()[-1]
    assert "no such model" in server.log.splitlines()[-1]

    server = serve(*flags, "--ready-when=all-tried")
    assert_matches(server, "bert_classifier", CLASSIFIER)
    assert "no such model" in refused(describe, server, ID)


def test_check_covers_ids(hub):
    hub.publish(ID, files_of(SENTENCES))
    flags = ["--check", "--model-id", ID, "--model-id", CLASSIFIER]
    assert succeeded(server_run(*flags)) == "2 models load\n"
    finished = server_run(*flags, "--model-id=pottery/slip")
    assert finished.returncode == 1 and finished.stderr.endswith("the check failed for slip\n")


def test_a_start_takes_the_newest_commit_that_can_be_had(hub, serve):
    hub.publish(ID, files_of(SENTENCES))
    succeeded(kiln("pull", ID))
    hub.publish(ID, files_of(CLASSIFIER))

    def start_with_an_answer():
        """On a busy machine, even the mock may be too slow for a cached start."""
        for _ in range(10):
            if "did not answer" not in (server := serve("--model-id", ID)).log:
                break
        return server

    hub.fault = lambda request, answer: Answer(404) if WEIGHTS in request.target else None
    server = start_with_an_answer()
    assert "using the cached commit" in server.log
    assert_matches(server, ID, SENTENCES)
    hub.fault = lambda request, answer: None
    assert_matches(start_with_an_answer(), ID, CLASSIFIER)


def test_a_cached_model_does_not_wait_for_a_silent_hub(hub, serve):
    commit = hub.publish(ID, files_of(SENTENCES))
    succeeded(kiln("pull", ID))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        server = serve("--model-id", ID, env=env | {"HF_HUB_DOWNLOAD_TIMEOUT": 3600})
    assert f"using the cached commit {commit}" in server.log
    assert_matches(server, ID, SENTENCES)


def test_offline_or_with_a_commit_a_start_sends_no_request_and_writes_nothing(hub, serve, cache):
    commit = hub.publish(ID, files_of(SENTENCES))
    succeeded(kiln("pull", ID))
    shutil.rmtree(cache / ".locks")
    hub.requests.clear()
    before = stamps(cache)
    assert_matches(serve("--model-id", f"{ID}@{commit}"), ID, SENTENCES)
    assert_matches(serve("--model-id", ID, env={"HF_HUB_OFFLINE": "1"}), ID, SENTENCES)
    assert not hub.requests and stamps(cache) == before


@pytest.mark.parametrize("missing", ["modules.json", "1_Pooling/config.json"])
def test_part_of_a_snapshot_is_not_served(hub, serve, cache, missing):
    hub.publish(ID, files_of(SENTENCES))
    Path(succeeded(kiln("pull", ID)).strip(), missing).unlink()
    finished = server_run("--model-id", ID, env={"HF_HUB_OFFLINE": "1"})
    assert finished.returncode == 1 and f"lacks an intact {missing}" in finished.stderr
    assert_matches(serve("--model-id", ID), ID, SENTENCES)


def test_the_log_is_json_and_has_no_token(hub, serve):
    hub.publish(ID, files_of(SENTENCES))
    for downloads in (True, False):
        server = serve("--model-id", ID, "--log-format=json", env={"HF_TOKEN": "for-the-mock"})
        messages = [json.loads(line)["message"] for line in server.log.splitlines()]
        assert any(message.startswith(f"{ID}: downloading ") for message in messages) == downloads
        assert "for-the-mock" not in server.log
    assert hub.requests[0].headers["authorization"] == "Bearer for-the-mock"
