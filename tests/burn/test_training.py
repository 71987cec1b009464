"""An exported model is trained with gradients from Burn, and published."""

import numpy as np
from kiln_testing.models.traced import burn_cases
from kiln_testing.operating import ADMIN_TOKEN
from kiln_testing.programs import succeeded
from kiln_testing.reference import read_safetensors

STEPS = 8


def test_each_published_version_gives_what_burn_does_with_its_record(export, serve, tmp_path):
    repository = export("two_heads")
    token = tmp_path / "token"
    token.write_text(ADMIN_TOKEN)
    server = serve("--models", repository, "--admin-token-file", token)

    def train(command, *arguments):
        succeeded(server.kiln("--token-file", token, "train", command, "free", *arguments))

    train("start")
    losses = []
    for version in range(1, STEPS + 1):
        succeeded(
            burn_cases("learn", repository / f"free/{version}/model.bpk", tmp_path / "learnt")
        )
        burn = read_safetensors(tmp_path / "learnt")
        served = server.infer("free", {"state": burn["state"]}, version=version)
        for name in ("policy", "value"):
            np.testing.assert_allclose(served[name], burn[name], atol=1e-4)
        losses.append(burn["loss"].item())

        gradients = []
        for name in filter(lambda name: name.startswith("gradient/"), burn):
            path = name.removeprefix("gradient/")
            np.save(tmp_path / f"{path}.npy", burn[name])
            gradients.append(f"{path}={tmp_path / path}.npy")
        train("step", "--step", version, "--lr", 0.05, *gradients)
        train("publish")
    assert losses[-1] < losses[0] / 2
