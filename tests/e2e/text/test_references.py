"""Text in gives what sentence-transformers and transformers' pipelines give, on tiny models.

kiln_testing/models/text_variants.py lists the models, and what each is asked.
"""

import shutil

import pytest
from kiln_testing.cases import MODELS
from kiln_testing.programs import Server
from kiln_testing.text_cases import TRANSPORTS, compare, read_text_case

VARIANTS = MODELS / "text_variants"
NAMES = sorted(folder.name for folder in VARIANTS.iterdir())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("variants")
    for name in NAMES:
        for path, stored in read_text_case(VARIANTS / name)["files"].items():
            (repository / name / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(MODELS / stored, repository / name / path)
    shared = Server("--models", repository, "--http-address", "127.0.0.1:0")
    try:
        yield shared.connect()
    finally:
        shared.stop()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", NAMES)
def test_a_model_answers_as_its_own_library_does(server, name, transport):
    compare(server, transport, name, read_text_case(VARIANTS / name)["calls"])
