"""A release's Python client, from its wheel, against today's server."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
from kiln_testing import released
from kiln_testing.operating import ADMIN_TOKEN, MIB, X, files_of
from kiln_testing.programs import PATIENCE
from kiln_testing.reference import assert_close, layer_norm, write_safetensors, write_shift_model


@pytest.fixture(params=released.releases(), ids=str)
def sdk(request):
    return request.param.import_client()


@pytest.fixture
def server(operate, repository):
    """Of the model "shift", and of "open", which is its record alone."""
    write_shift_model(repository / "open/1", 1, manifest=None)
    return operate().server


@pytest.fixture
def client(sdk, server):
    with released.admin_client(sdk, server) as connected:
        yield connected


def test_ops(client):
    gamma = np.arange(4, dtype=np.float32)
    y = client.layer_norm(X, gamma=gamma, beta=gamma, epsilon=0.5)
    assert_close(y, layer_norm(X, gamma, gamma, 0.5))
    assert_close(client.layer_norm(X, weights="open:norm", version=1), layer_norm(X) + 1)
    mean = client.layer_norm(X, prop_kind="FORWARD_TRAINING", outputs=["mean"])
    assert_close(mean.ravel(), X.mean(-1))
    assert_close(client.execute("relu {}", x=[-1, 2])["y"], [0, 2])
    assert client.layer_norm(X.astype(ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16
    codes = client.quantize(X, out_type="QINT8")
    back = client.dequantize(codes["result"], x_min=codes["result_min"], x_max=codes["result_max"])
    assert_close(back, X, 0.01)


def test_a_model_by_name_and_by_position(client):
    for result in (client.infer("shift", x=X, id="a"), client.infer("shift", X.tolist(), id="a")):
        assert (result.version, result.id) == (1, "a")
        assert_close(result["y"], layer_norm(X) + 1)


def test_errors_and_warnings_keep_their_classes(sdk, server, client):
    with pytest.raises(sdk.NotFoundError, match='did you mean "shift"'):
        client.infer("shif", x=X)
    with pytest.raises(sdk.InvalidArgumentError):
        client.infer("shift", x=X[:, :3])
    with pytest.warns(sdk.KilnWarning):
        client.quantize([np.nan, 1], min_range=0, max_range=1)
    with sdk.Client(server.address, token="wrong") as stranger:  # noqa: SIM117
        with pytest.raises((sdk.UnauthenticatedError, sdk.PermissionDeniedError)):
            stranger.unload("shift", timeout=PATIENCE)


def test_a_stream_outlasts_a_request_that_fails(sdk, client):
    with client.stream(timeout=PATIENCE) as stream:
        first = stream.infer("shift", X.tolist())
        failed = stream.infer("other", x=X)
        last = stream.layer_norm(X)
    assert_close(first.result()["y"], layer_norm(X) + 1)
    assert isinstance(failed.exception(), sdk.NotFoundError)
    assert_close(last.result(), layer_norm(X))


def test_asyncio(sdk, server):
    async def call():
        async with sdk.AsyncClient(server.address, token=ADMIN_TOKEN, timeout=PATIENCE) as client:
            await client.load("shift")
            async with client.stream() as stream:
                return await asyncio.gather(client.infer("shift", x=X), stream.infer("shift", x=X))

    for result in asyncio.run(call()):
        assert_close(result["y"], layer_norm(X) + 1)


def test_listing_and_describing(client):
    assert client.ready()
    listed = [(m.name, m.version, m.state, m.has_graph, m.exposes_modules) for m in client.models()]
    assert listed == [("open", 1, "READY", False, True), ("shift", 1, "READY", True, False)]
    shift = client.describe("shift", plan=True)
    assert (shift.inputs["x"].dtype, shift.inputs["x"].shape) == (np.float32, (-1, 4))
    assert (list(shift.outputs), shift.precision) == (["y"], "FP32")
    assert [step.op for step in shift.steps] == ["layer_norm"]
    assert client.describe("open").weights.keys() == {"norm.gamma", "norm.beta"}


def test_uploading_pinning_and_unloading(sdk, client, tmp_path):
    assert client.upload("shift", write_shift_model(tmp_path / "next", 2)) == sdk.Uploaded(2, True)
    for pin, version in ((1, 1), ("all", 2), ([1], 1), ("newest", 2)):
        client.load("shift", pin=pin)
        assert_close(client.infer("shift", x=X)["y"], layer_norm(X) + version)
    client.unload("shift")
    assert {each.state for each in client.models() if each.name == "shift"} == {"UNLOADED"}
    assert [each.version for each in client.load("shift") if each.state == "READY"] == [2]


def test_a_version_of_many_pieces_goes_there_and_back(client, rng, tmp_path):
    weights = {"weight": rng.standard_normal(MIB, np.float32)}
    client.upload("large", write_safetensors(tmp_path / "sent/model.safetensors", weights))
    assert client.export("large", tmp_path / "back").version == 1
    assert files_of(tmp_path / "back") == files_of(tmp_path / "sent")


def test_a_version_with_a_subfolder_exports_its_top_level_files(client, repository, tmp_path):
    """This client refuses a name that has a slash."""
    folder = write_shift_model(repository / "nested/1", 1)
    top_level = files_of(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text("{}")
    client.load("nested")
    client.export("nested", tmp_path / "backup")
    assert files_of(tmp_path / "backup") == top_level


def test_training(client, tmp_path):
    gradient = np.array([1, -2, 3, -4], np.float32)
    with client.train("shift", parameters="*.beta", config={"epsilon": 0.5}) as tuning:
        tuning.step_gradients({"norm.beta": gradient}, learning_rate=0.1)
        beta = 1 - 0.1 * gradient / (np.abs(gradient) + 0.5)
        state = client.find_run("shift").get(weights=True)
        assert (state.step, state.states["norm.beta"].time) == (1, 1)
        assert_close(state.states["norm.beta"].sum, gradient**2)
        assert_close(state.weights["norm.beta"], beta)
        published = tuning.publish(keep=1)
    assert (published.version, published.removed_versions) == (2, (1,))
    assert_close(client.infer("shift", x=X)["y"], layer_norm(X) + beta)

    client.export("shift", tmp_path / "backup")
    client.upload("copy", tmp_path / "backup")
    with client.train("copy") as tuning:
        stepped = tuning.step_norm("layer_norm", "norm", X, target=0 * X, learning_rate=0.1)
    assert (stepped.step, stepped.diff_x.shape) == (2, X.shape)
    assert stepped.loss == pytest.approx(np.mean((layer_norm(X) + beta) ** 2), rel=1e-5)
