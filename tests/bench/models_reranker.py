"""A reranker, whose last layer runs for the first token alone, beside one that runs it for all.

BENCH_PLAN=1 also prints the steps of both.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import served
import subjects
from harness import Case, Figure, race, require_close
from kiln_testing.models import hub

EVERY_TOKEN = "every token"
# A second reader of the last layer, which costs next to nothing but needs each token.
POOLED = """
output { name: "pooled" }
node { name: "pooled" op { mean_dim { dim: 1 } }
       inputs { key: "x" value: "layer5" } inputs { key: "mask_keep" value: "attention_mask" } }
"""


def compare(precision: str, count: int, length: int) -> Iterator[Figure]:
    sentences = hub.sentences()
    pairs = [
        ("What does an import statement do?", " ".join(sentences[5 * i : 5 * i + 5]))
        for i in range(count)
    ]
    first = subjects.published(hub.RERANKER, hub.tokenize(hub.RERANKER, pairs, length), precision)
    forms = {"Kiln": first, EVERY_TOKEN: replace(first, manifest=first.manifest + POOLED)}
    with ExitStack() as stack:
        models = {
            name: served.Served(stack.enter_context(served.start(subject)), subject)
            for name, subject in forms.items()
        }
        tolerance = 1e-4 if precision == "f32" else 2e-2
        require_close(EVERY_TOKEN, models[EVERY_TOKEN].output, models["Kiln"].output, tolerance)
        times = race({name: model.compute for name, model in models.items()}, rounds=15)
        if "BENCH_PLAN" in os.environ:
            print(*(model.plan() for model in models.values()), sep="\n")
    yield times.speedup(EVERY_TOKEN, at_least=1.1)


def cases() -> Iterator[Case]:
    for precision in ("f32", "int8"):
        yield Case(
            f"Reranker {precision}, 4 pairs of up to 128 tokens",
            partial(compare, precision, 4, 128),
        )
