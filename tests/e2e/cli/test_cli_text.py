"""The commands that take text. The real server's replies to single requests, which tests/e2e/text
holds against the models' own libraries, are what they must print."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from kiln_testing.cases import ARCHITECTURES, TEXT_MODELS
from kiln_testing.programs import (
    BIN,
    PATIENCE,
    Server,
    assert_failed,
    environment,
    eventually,
    succeeded,
)
from kiln_testing.protocol import text_pb2
from kiln_testing.reference import assert_close
from kiln_testing.terminal import on_a_terminal

TEXTS = ["A kiln fires clay.", "The café 窑烧陶土 😀", "Bricks from London"]
LONG = "clay " * 100
MANY = [f"{i} bowls" for i in range(2500)]


@pytest.fixture(scope="module")
def server():
    shared = Server("--models", TEXT_MODELS)
    try:
        yield shared.connect()
    finally:
        shared.stop()


def asked(server, method, **fields):
    request = getattr(text_pb2, f"{method}Request")(**fields)
    return getattr(server.text, method)(request, timeout=PATIENCE)


def vectors(server, texts, **fields):
    response = asked(server, "Embed", model="embedder", texts=texts, **fields)
    return np.float32([each.values for each in response.embeddings])


def printed_vectors(finished):
    return np.float32([json.loads(line) for line in succeeded(finished).splitlines()])


def rows(finished):
    """The fields of each line, with numbers as numbers."""
    return [
        [float(x) if re.fullmatch(r"-?[\d.]+(e-?\d+)?", x) else x for x in line.split("\t")]
        for line in succeeded(finished).splitlines()
    ]


def near(score):
    return pytest.approx(score, abs=1e-5)


def lines(texts):
    return "".join(text + "\n" for text in texts)


@contextmanager
def fed_by_a_pipe(server, *arguments, **options):
    command = map(str, [BIN / "kiln", "--address", server.address, *arguments])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, env=environment(), text=True, bufsize=1, **pipes, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ([], {}),
        (["--dimensions", 4], {"dimensions": 4}),
        (["--dimensions=4", "--normalize"], {"dimensions": 4, "normalize": True}),
        (["--prompt-name", "query"], {"options": {"prompt": "query: "}}),
        (["--prompt", "[SEP]"], {"options": {"prompt": "[SEP]"}}),
        (["--no-prompt", "--model-version", 1], {}),
        (["--max-tokens", 4, "--cut-side", "left"], {"options": {"max_tokens": 4, "cut_side": 2}}),
    ],
    ids=str,
)
def test_embed_prints_a_vector_a_line(server, flags, fields):
    found = printed_vectors(server.kiln("embed", "embedder", TEXTS[0], *flags, *TEXTS[1:]))
    assert np.array_equal(found, vectors(server, TEXTS, **fields))


def test_embed_prints_a_vector_for_each_token(server):
    response = asked(server, "EmbedTokens", model="embedder", texts=TEXTS, options={"prompt": "a "})
    printed = succeeded(server.kiln("embed", "embedder", "--tokens", *TEXTS, "--prompt", "a "))
    for line, each in zip(printed.splitlines(), response.embeddings, strict=True):
        assert np.array_equal(np.float32(json.loads(line)), np.reshape(each.values, (-1, 16)))


def test_embed_prints_sparse_vectors(serve):
    splade = serve("--models", ARCHITECTURES / "bert_splade")
    expected = [
        {"indices": list(each.indices), "values": near(list(each.values))}
        for each in asked(splade, "EmbedSparse", texts=TEXTS).embeddings
    ]
    command = ["embed", "bert_splade", "--sparse", *TEXTS]
    assert list(map(json.loads, succeeded(splade.kiln(*command)).splitlines())) == expected
    assert json.loads(succeeded(splade.kiln(*command, "--json")))["embeddings"] == expected
    assert " embed-sparse,graph" in succeeded(splade.kiln("models"))
    assert_failed(splade.kiln("embed", "bert_splade", "clay"), "--sparse")


def test_an_argument_is_its_text_whatever_it_looks_like(server):
    texts = ["[MASK]", "[a, b]", "{}", "%%", "++", "", "models", "-5", "- a", "-Not bad, no", "---"]
    flag_like = ["--json", "-h", "--"]
    finished = server.kiln("embed", "embedder", *texts, "--", *flag_like)
    assert_close(printed_vectors(finished), vectors(server, texts + flag_like))
    assert_close(printed_vectors(server.kiln("embed", "embedder", "{}")), vectors(server, ["{}"]))


SAVED = {
    "plain": lines(TEXTS),
    "no last newline": "\n".join(TEXTS),
    "CRLF": "\r\n".join(TEXTS) + "\r\n",
    "BOM": "\ufeff" + lines(TEXTS),
    "joined files with BOMs": "".join(f"\ufeff{text}\r\n" for text in TEXTS) + "\ufeff",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_and_pipes_give_the_same_texts(server, tmp_path, content):
    (tmp_path / "in.txt").write_bytes(content.encode())
    from_file = server.kiln("classify", "classifier", "--file", tmp_path / "in.txt")
    assert [row[-1] for row in rows(from_file)] == TEXTS and not from_file.stderr
    for flags in ([], ["-"], ["--file", "-"]):
        assert rows(server.kiln("classify", "classifier", *flags, input=content)) == rows(from_file)
    with (tmp_path / "in.txt").open() as file:
        assert rows(server.kiln("classify", "classifier", stdin=file)) == rows(from_file)


def test_blank_lines_keep_the_rows_in_line(server):
    texts = ["", "a", " ", "b\u2028c\fd", ""]
    finished = server.kiln("embed", "embedder", input=lines(texts))
    assert_close(printed_vectors(finished), vectors(server, texts))
    assert "each blank line counts as a text, and there were 3" in finished.stderr


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (lines(TEXTS).encode("utf-16"), "line 1 of in.txt is UTF-16"),
        ("\ufeffclay\n".encode("utf-16-be"), "line 1 of in.txt is UTF-16"),
        ("clay\n".encode("utf-16-le"), "line 1 of in.txt has a NUL byte"),
        (lines([*MANY, "café"]).encode("latin-1"), r'line 2501 of in.txt is not UTF-8 at "\xe9"'),
        (b"one\rtwo\r", "line 1 of in.txt has a carriage return"),
    ],
    ids=["UTF-16", "big-endian", "no BOM", "Latin-1", "CR"],
)
def test_a_file_that_is_not_utf8_lines_fails_before_any_output(server, tmp_path, content, fault):
    (tmp_path / "in.txt").write_bytes(content)
    assert_failed(server.kiln("embed", "embedder", "--file", "in.txt", cwd=tmp_path), fault)


def test_many_lines_go_to_a_npy_file_in_order(server, tmp_path):
    texts = [*MANY, LONG]
    (tmp_path / "in.txt").write_text(lines(texts))
    flags = ["embed", "embedder", "--file", "in.txt", "--json"]
    finished = server.kiln(*flags, "--out", "out.npy", cwd=tmp_path)
    saved, report = np.load(tmp_path / "out.npy"), json.loads(succeeded(finished))
    assert saved.dtype == np.float32
    assert_close(saved, np.vstack([vectors(server, texts[:2000]), vectors(server, texts[2000:])]))
    assert (report["file"], report["shape"], report["truncated"]) == ("out.npy", [2501, 16], [2500])
    assert "the limit on tokens cut line 2501;" in finished.stderr

    whole = json.loads(succeeded(server.kiln(*flags, cwd=tmp_path)))
    assert_close(whole["embeddings"], saved)
    tokens = sum(asked(server, "Embed", texts=x).report.tokens for x in (texts[:999], texts[999:]))
    assert (whole["model"], whole["version"], whole["tokens"]) == ("embedder", 1, tokens)

    refused = server.kiln(*flags, "--out", "out.npy", "--no-truncate", cwd=tmp_path)
    assert_failed(refused, "line 2501", "INVALID_ARGUMENT")
    assert np.array_equal(np.load(tmp_path / "out.npy"), saved)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out.npy"]


def test_an_empty_input_gives_no_rows(server, tmp_path):
    finished = server.kiln("embed", "embedder", "--out", tmp_path / "out.npy", input="")
    assert not succeeded(finished) and "no lines" in finished.stderr
    assert len(np.load(tmp_path / "out.npy")) == 0
    assert json.loads(succeeded(server.kiln("tag", "tagger", "--json", input="")))["results"] == []
    assert_failed(server.kiln("embed", "absent", input=""), "NOT_FOUND")


def test_a_pipe_is_answered_as_it_comes_by_one_version(operate, repository):
    shutil.copytree(TEXT_MODELS / "embedder", repository / "embedder/1")
    admin = operate()
    with fed_by_a_pipe(admin.server, "embed", "embedder") as child:
        for text in TEXTS:
            child.stdin.write(text + "\n")
            assert_close([json.loads(child.stdout.readline())], vectors(admin.server, [text]))
        shutil.copytree(TEXT_MODELS / "embedder", repository / "embedder/2")
        admin.load("embedder")
        output, error = child.communicate("clay\n", PATIENCE)
    assert (child.returncode, output) == (1, "")
    assert "version 1 stopped serving before line 4" in error


def test_an_interrupted_command_leaves_no_file(server, tmp_path):
    with fed_by_a_pipe(server, "embed", "embedder", "--out", "out.npy", cwd=tmp_path) as child:
        eventually(lambda: any(tmp_path.iterdir()))
        child.terminate()
        assert child.wait(PATIENCE) == -signal.SIGTERM
    assert not any(tmp_path.iterdir())


def test_a_terminal_shows_the_progress_and_the_text(server, tmp_path):
    os.mkfifo(tmp_path / "in")
    flags = ["--address", server.address, "classify", "classifier", "--file", tmp_path / "in"]
    with on_a_terminal(*flags) as (child, wait_for):
        with (tmp_path / "in").open("w", buffering=1) as pipe:
            pipe.write("clay\n")
            wait_for(rb"classifying, 1 done")
            pipe.write("窑 \x1b[2J\tcafé\n")
            wait_for(r"\r\x1b\[K\w+\t[\d.]+\t窑 \\x1b\[2J\\x09café\r\n".encode())
        assert child.wait(PATIENCE) == 0


def test_rerank_orders_all_of_its_pieces(server):
    texts = MANY[:700]
    raw = asked(server, "Rerank", query="[bowl]", texts=texts, scores="RAW").results
    command = ["rerank", "reranker", "[bowl]"]
    found = rows(server.kiln(*command, "--raw-scores", input=lines(texts)))
    assert [score for score, _, _ in found] == near([each.score for each in raw])
    assert {int(n) - 1: score for score, n, _ in found} == near({x.index: x.score for x in raw})
    assert all(text == texts[int(number) - 1] for _, number, text in found)
    best = server.kiln(*command, *texts, "--top-k", 3, "--probabilities", "--json")
    assert json.loads(succeeded(best))["results"] == [
        {"index": number - 1, "score": near(1 / (1 + np.exp(-score)))}
        for score, number, _ in found[:3]
    ]


def test_classify(server):
    results = asked(server, "Classify", model="classifier", texts=TEXTS).results
    command = ["classify", "classifier", *TEXTS]
    for flags, count in (([], 1), (["--top-k", 2], 2)):
        assert rows(server.kiln(*command, *flags)) == [
            [*(field for x in each.labels[:count] for field in (x.label, near(x.score))), text]
            for each, text in zip(results, TEXTS, strict=True)
        ]
    assert json.loads(succeeded(server.kiln(*command, "--json")))["results"] == [
        {"labels": [{"label": x.label, "score": near(x.score)} for x in each.labels]}
        for each in results
    ]


def test_tag(server):
    results = asked(server, "Tag", texts=TEXTS, aggregation="FIRST", keep_outside=True).results
    found = rows(server.kiln("tag", "tagger", *TEXTS, "--aggregation", "first", "--keep-outside"))
    assert found and found == [
        [number, x.label, near(x.score), x.span.start, x.span.end, x.span.text]
        for number, each in enumerate(results, 1)
        for x in each.entities
    ]


def test_answer(server):
    fields = {"top_k": 2, "max_answer_tokens": 3, "allow_no_answer": True}
    results = asked(server, "Answer", question="Where?", texts=TEXTS, **fields).results
    flags = ["--top-k", 2, "--max-answer-tokens", 3, "--allow-no-answer"]
    found = rows(server.kiln("answer", "answerer", "Where?", *TEXTS, *flags))
    assert len(found) == 6 and found == [
        [number, near(x.score), x.span.start, x.span.end, x.span.text]
        for number, each in enumerate(results, 1)
        for x in each.answers
    ]


def test_tokenize(server):
    (result,) = asked(server, "Tokenize", model="tagger", texts=["窑 a"]).results
    ids = " ".join(str(token.id) for token in result.tokens)
    assert rows(server.kiln("tokenize", "tagger", "窑 a")) == [[ids, "[CLS] 窑 a [SEP]"]]
    assert rows(server.kiln("tokenize", "tagger", "窑 a", "--no-special-tokens"))[0][1] == "窑 a"
    for flags, length in (([], 102), (["--truncate"], 48)):
        ((ids, _),) = rows(server.kiln("tokenize", "tagger", "a " * 100, *flags))
        assert len(ids.split()) == length


def test_a_files_name_given_as_a_text_gets_a_warning(server, tmp_path):
    (tmp_path / "in.txt").write_text("clay\n")
    finished = server.kiln("embed", "embedder", "in.txt", cwd=tmp_path)
    assert_close(printed_vectors(finished), vectors(server, ["in.txt"]))
    assert '"in.txt" was taken as a text; --file reads' in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        (["embed"], "model is required"),
        (["rerank", "reranker"], "query is required"),
        (["embed", "embeder", "a"], 'did you mean "embedder"?'),
        (["embed", "classifier", "a"], "classifier"),
        (["embed", "embedder", "a", "--file", "in.txt"], "excludes"),
        (["embed", "embedder", "--file", "absent.txt"], "cannot read absent.txt"),
        (["embed", "embedder", "--file", "."], "Is a directory"),
        (["embed", "embedder", "--file", ""], "--file: the value is empty"),
        (["embed", "embedder", "a", "--out", "results"], ".npy"),
        (["embed", "embedder", "a", "--out", "absent/out.npy"], "cannot write absent/out.npy"),
        (["embed", "embedder", "a", "--dimensions", "0"], "--dimensions"),
        (["embed", "embedder", "a", "--prompt-name", "qeury"], "query"),
        (["embed", "embedder", "a", "--prompt", "b", "--no-prompt"], "excludes"),
        (["embed", "embedder", "a", "--tokens", "--out", "out.npy"], "excludes"),
        (["embed", "embedder", "a", "--sparse", "--normalize"], "excludes"),
        (["embed", "embedder", "a", "-k", "3"], "-k"),
        (["embed", "embedder", "a", "caf\udce9"], "text 2 is not UTF-8"),
        (["embed", "embedder", "a", LONG, "--no-truncate"], "text 2"),
        (["tag", "tagger", "a", "--aggregation", "most"], "--aggregation"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_a_mistake_is_one_line(server, tmp_path, arguments, part):
    assert_failed(server.kiln(*arguments, cwd=tmp_path, stdin=subprocess.DEVNULL), part)


def test_it_does_not_wait_on_a_terminal_for_texts_that_were_left_out(server):
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        assert_failed(server.kiln("embed", "embedder", stdin=terminal), "there are no texts")


def test_models_shows_what_a_model_does_with_text(server):
    assert re.search(r"tagger +1 +READY +tag,graph", succeeded(server.kiln("models")))
    embedder = succeeded(server.kiln("models", "embedder"))
    assert "\ntask: embed\nlimit: 32 tokens; a longer text loses its end\n" in embedder
    assert '\nprompt query: "query: "\n' in embedder
    assert "\nother tasks: embed-tokens\n" in embedder
    assert re.search(r"token_type_ids +INT64 .* zeros like input_ids\n", embedder)
    assert "labels: negative, neutral, positive\n" in succeeded(server.kiln("models", "classifier"))


def test_health_can_embed_with_each_model_that_embeds(server):
    assert succeeded(server.kiln("health", "--embed", "clay")) == "ready\nembedder: 16 values\n"


def test_infer_and_bench_leave_out_what_may_be_left_out(server):
    given = ["infer", "classifier", "input_ids=[[2, 9, 3]]", "attention_mask=[[1, 1, 1]]"]
    zeros = server.kiln(*given, "token_type_ids=[[0, 0, 0]]")
    assert succeeded(server.kiln(*given)) == succeeded(zeros)
    bench = ["bench", "classifier", "--seconds", 0.01, "--concurrency", 1, "--json"]
    assert "token_type_ids" not in json.loads(succeeded(server.kiln(*bench)))["inputs"]
    inputs = json.loads(succeeded(server.kiln(*bench, "--size", "token_type_ids=2,5")))["inputs"]
    assert inputs["token_type_ids"]["shape"] == inputs["input_ids"]["shape"] == [2, 5]
