"""Published tokenizers give transformers' tokens. Run it through ./dev test models.

That first runs kiln_testing.models.tokenizer_references, which writes what they must give.
"""

import json
import shutil

import pytest
from kiln_testing.cases import TEXT_MODELS
from kiln_testing.models.cache import CACHE
from kiln_testing.models.random_texts import spelled
from kiln_testing.programs import kiln, succeeded
from kiln_testing.protocol import text_pb2

FOLDERS = sorted((CACHE / "tokenizers").iterdir())


def tokenize(server, call):
    first, *second = map(spelled, call["texts"])
    request = text_pb2.TokenizeRequest(
        model="model",
        texts=[first],
        pairs=second,
        add_special_tokens=call.get("add_special_tokens"),
        options={
            "max_tokens": call.get("max_tokens"),
            "cut_side": "LEFT" if call.get("cut_left") else "RIGHT",
        },
    )
    (result,) = server.text.Tokenize(request).results
    return [(t.id, t.type_id, t.span.start_byte, t.span.end_byte) for t in result.tokens]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_tokenizer_gives_the_ids_and_offsets_of_transformers(serve, tmp_path, folder):
    # Tokenize does not run the graph, so a tiny model stands in for the published weights.
    model = tmp_path / "model"
    succeeded(kiln("init", TEXT_MODELS / "classifier", "--out", model))
    (manifest,) = model.rglob("model.pbtxt")
    shutil.copytree(folder, manifest.with_name("published"))
    manifest.write_text(manifest.read_text().replace("text {", 'text { tokenizer: "published"'))
    server = serve("--models", model)

    calls = json.loads((folder / "calls.json").read_text())
    # The text calls take an empty second text for none, as transformers does outside a batch.
    calls = [call for call in calls if all(map(spelled, call["texts"][1:]))]
    assert len(calls) > 1500
    for call in calls:
        expected = [(id, type_id, start, end) for id, type_id, _, _, start, end in call["tokens"]]
        assert tokenize(server, call) == expected, ascii(call["texts"])[:300]
