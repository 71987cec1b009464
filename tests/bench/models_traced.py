"""Models that kiln-burn traced, beside manifests written by hand for the same weights.

The first run builds Burn. BENCH_PLAN=1 also prints the steps of both.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import served
import subjects
from harness import Array, Case, Figure, normal, race, require_close
from kiln_testing.models.burn_models import BurnModel
from kiln_testing.models.traced import burn_cases
from kiln_testing.programs import succeeded

ENCODER = BurnModel("encoder", subjects.ENCODER | {"norm_first": False, "quiet_softmax": False})
TRACED, BY_HAND = "traced", "written by hand"


def compare(name: str, by_hand: str, inputs: dict[str, Array]) -> Iterator[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        succeeded(burn_cases("bench", name, folder))
        # Without its example, the traced model warms up as the other does.
        traced = re.sub(r"(?m)^example:.*\n", "", (folder / "model.pbtxt").read_text())
        models = {}
        for kind, manifest in {TRACED: traced, BY_HAND: by_hand}.items():
            subject = subjects.Subject(inputs, folder / "model.bpk", manifest)
            models[kind] = served.Served(stack.enter_context(served.start(subject)), subject)
        require_close(BY_HAND, models[BY_HAND].output, models[TRACED].output, 1e-4)
        times = race({kind: model.compute for kind, model in models.items()}, rounds=21)
        if "BENCH_PLAN" in os.environ:
            print(*(model.plan() for model in models.values()), sep="\n")
    yield times.cost(BY_HAND, at_most=1.05, of=TRACED)


def cases() -> Iterator[Case]:
    padding = np.arange(128)[None] >= 100
    vectors = {"x": normal(1, 128, 256), "mask_pad": padding}
    tokens = {"tokens": subjects.tokens(128), "mask_pad": padding}
    for title, name, manifest, inputs in [
        (
            "TransformerEncoder, 128 tokens",
            "encoder",
            ENCODER.manifest(masks=("mask_pad",)),
            vectors,
        ),
        ("classifier, 128 tokens", "topics", subjects.TOPICS.manifest(), tokens),
        (
            "vocoder, 100 frames",
            "vocoder",
            subjects.VOCODER.manifest(),
            {"mel": normal(1, 80, 100)},
        ),
    ]:
        yield Case(f"Traced {title}", partial(compare, name, manifest, inputs))
