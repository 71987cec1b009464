"""A run's steps: the formula, retries, refusals and limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.protobuf import json_format
from kiln_testing.callers import await_idle
from kiln_testing.operating import MIB, X
from kiln_testing.protocol import refused, tensor_pb2, to_array, to_message, training_pb2
from kiln_testing.reference import assert_close, layer_norm, write_safetensors
from kiln_testing.tuning import Run, adagrad

BETA = {"norm.beta": [1, -2, 3, 0]}
LARGEST = float(np.finfo(np.float32).max)


@pytest.fixture
def run(operate):
    return Run(operate())


@pytest.fixture
def host(operate, repository):
    """Starts a run on a record of these tensors."""

    def start(tensors, *flags, **fields):
        write_safetensors(repository / "m/1/model.safetensors", tensors)
        return Run(operate(*flags), "m", **fields)

    return start


def test_steps_follow_the_formula_for_every_size_type_and_setting(operate, repository, rng):
    # The last crosses the pieces that a step is cut into.
    shapes = {"empty": (0, 3), "scalar": (), "odd": (3, 11), "long": ((1 << 20) + 70001,)}
    weights = {path: np.asarray(rng.standard_normal(shape), "f2") for path, shape in shapes.items()}
    write_safetensors(repository / "m/1/model.safetensors", weights)
    admin = operate("--threads", 2, "--threads-per-request", 2)
    for config in [
        {},
        {"lr_decay": 0.5, "epsilon": 0.01, "grad_clipping": {"Value": 0.7}},
        {"weight_decay": {"penalty": 0.1}, "grad_clipping": {"Norm": 3}},
    ]:
        run = Run(admin, "m", config=json_format.ParseDict(config, training_pb2.AdaGradConfig()))
        expected = {path: (np.float64(w), 0, np.zeros(w.shape)) for path, w in weights.items()}
        # A parameter without a gradient keeps its time.
        for dtype, skipped in [("f4", ""), ("f2", "odd"), ("f8", "long")]:
            sent = {p: np.asarray(rng.standard_normal(s), dtype) for p, s in shapes.items()}
            sent.pop(skipped, None)
            run.descend(sent)
            expected |= {path: adagrad(expected[path], g, 0.1, config) for path, g in sent.items()}
        for path, (weight, time, total) in run.state().items():
            assert (weight.dtype, time) == (np.float32, expected[path][1])
            assert_close(weight, expected[path][0], 1e-4)
            assert_close(total, expected[path][2], 1e-6)
        run.stop()


def test_every_instruction_set_gives_the_same_bits(operate, repository, rng):
    weights, gradient = rng.standard_normal((2, 5003), np.float32)
    write_safetensors(repository / "m/1/model.safetensors", {"w": weights})
    results = []
    for isa in ("SSE41", "AVX2", "ALL"):
        config = {"weight_decay": {"penalty": 0.1}, "grad_clipping": {"norm": 3}}
        run = Run(operate(env={"ONEDNN_MAX_CPU_ISA": isa}), "m", config=config)
        run.descend({"w": gradient})
        run.descend({"w": gradient[::-1].copy()})
        results.append(run.bits())
    assert results[0] == results[1] == results[2]


def test_a_norm_s_step_returns_the_loss_and_the_gradient_at_x(operate, rng):
    x, target = rng.standard_normal((2, 3, 4), np.float32)

    def loss(x):
        return np.mean((layer_norm(x, beta=1) - target) ** 2)

    nudges = np.eye(12).reshape(12, 3, 4) * 1e-6
    diff_x = np.reshape([(loss(x + h) - loss(x - h)) / 2e-6 for h in nudges], (3, 4))
    diff_y = 2 * (layer_norm(x, beta=1) - target) / 12
    admin = operate()
    for objective in ({"target": target}, {"diff_y": diff_y}):
        run = Run(admin, parameters=["*gamma"])
        response = run.norm("layer_norm {}", "norm", {"x": x} | objective)
        assert response.HasField("loss") == ("target" in objective)
        assert response.loss == pytest.approx(loss(x) if "target" in objective else 0)
        assert_close(to_array(response.diff_x), diff_x)
        ((path, (_, time, total)),) = run.state().items()
        assert (path, time) == ("norm.gamma", 1)
        assert_close(total, (diff_y * layer_norm(x)).sum(0) ** 2)
        # The private copy: what serves has not moved.
        assert admin.answering() == 1
        run.stop()


def test_a_repeat_gets_the_saved_reply_and_any_other_number_is_refused(run):
    step = {"x": X, "target": X / 2}
    first = run.norm("layer_norm {}", "norm", step)
    before = run.bits()
    assert run.norm("layer_norm {}", "norm", step, step=1) == first
    for op, tensors, rate in [
        ("layer_norm {}", step, 0.2),
        ("layer_norm { epsilon: 1 }", step, 0.1),
        ("layer_norm {}", {"x": X, "diff_y": X / 2}, 0.1),
        ("layer_norm {}", {"x": X / 2, "target": X}, 0.1),
        ("layer_norm {}", {name: each.reshape(2, 1, 4) for name, each in step.items()}, 0.1),
        ("layer_norm {}", {"x": X}, 0.1),
    ]:
        with refused("ABORTED", "step 1", "different"):
            run.norm(op, "norm", tensors, step=1, learning_rate=rate)
    for number in (0, -1, 3, 2**63 - 1):
        with refused("FAILED_PRECONDITION", "expected step 2"):
            run.descend(BETA, step=number)
    assert run.bits() == before

    both = BETA | {"norm.gamma": [1, 1, 1, 1]}
    run.descend(both)
    assert run.descend(dict(reversed(both.items())), step=2).step == 2
    with refused("ABORTED"):
        run.descend(dict(zip(reversed(both), both.values(), strict=True)), step=2)
    with refused("FAILED_PRECONDITION", "expected step 3"):
        run.norm("layer_norm {}", "norm", step, step=1)


def test_racing_copies_of_a_step_count_once(run):
    for number in range(1, 4):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda step: run.descend(BETA, step=step), [number] * 6))
    _, time, total = run.state()["norm.beta"]
    assert (time, list(total)) == (3, [3, 12, 27, 0])


def test_a_refused_step_changes_nothing_and_leaves_its_number_free(run):
    run.descend(BETA)
    before = run.bits()
    short = tensor_pb2.Tensor(dtype="FP32", shape=[4], data=b"123")
    for gradient, *parts in [
        ([1, 2, 3], "has shape [3]", "parameter has [4]"),
        ([[1, 2, 3, 4]], "has shape [1, 4]"),
        ([1, 2, 3, np.nan], "is not finite"),
        ([1, -np.inf, 3, 4], "is not finite"),
        (np.full(4, 1e300), "is not finite"),
        ([1, 2, 3, 1e20], "would leave the sum"),
        (np.ones(4, np.int32), "float type", "INT32"),
        (short, "takes 16 bytes"),
    ]:
        with refused("INVALID_ARGUMENT", '"norm.gamma"', *parts):
            run.descend(BETA | {"norm.gamma": gradient})
    for rate in (-1, np.nan, np.inf, None, 1e300):
        with refused("INVALID_ARGUMENT", "the weight" if rate == 1e300 else "learning_rate"):
            run.descend(BETA, learning_rate=rate)
    with refused("INVALID_ARGUMENT", '"norm.bias" is not a parameter', "norm.beta"):
        run.descend({"norm.bias": [1]})
    with refused("INVALID_ARGUMENT", "twice"):
        run.take(gradients={"tensors": [to_message("norm.beta", [1, 2, 3, 4])] * 2})
    with refused("INVALID_ARGUMENT", "no gradients"):
        run.take()
    for op, path, tensors, part in [
        ("quantize {}", "norm", {"x": X, "target": X}, "send the gradients"),
        ("layer_norm { prop_kind: BACKWARD }", "norm", {"x": X, "target": X}, "prop_kind"),
        ("rms_norm {}", "norm", {"x": X, "target": X}, "beta"),
        ("layer_norm {}", "other", {"x": X, "target": X}, '"other"'),
        ("layer_norm {}", "norm", {"x": X}, "diff_y or target"),
        ("layer_norm {}", "norm", {"x": X, "target": X.T}, "target has shape [4, 2]"),
        ("layer_norm {}", "norm", {"x": X.T, "target": X.T}, "4 elements"),
        ("layer_norm {}", "norm", {"x": X[:0], "target": X[:0]}, "no elements"),
        ("layer_norm {}", "norm", {"x": X + np.inf, "target": X}, "x is not finite"),
        ("layer_norm {}", "norm", {"x": X, "diff_y": X * 1e30}, "not finite"),
    ]:
        with refused("INVALID_ARGUMENT", part):
            run.norm(op, path, tensors)
    with refused("INVALID_ARGUMENT", "momentum"):
        run.norm("layer_norm {}", "norm", {"x": X, "target": X}, momentum=0.5)
    assert run.bits() == before
    assert run.descend(BETA).step == 2


def test_only_a_result_that_really_is_not_finite_is_refused(host):
    weights = np.zeros(37, np.float32)
    weights[-1] = LARGEST
    run = host({"w": weights, "mask": np.float32([-np.inf])}, config={"epsilon": 0})
    ones = np.ones(37, np.float32)
    run.descend({"w": ones * 1e19})
    before = run.bits()
    with refused("INVALID_ARGUMENT", 'the sum of "w"'):
        run.descend({"w": np.append(ones[1:], 1.6e19)})
    with refused("INVALID_ARGUMENT", 'the weight of "w"'):
        run.descend({"w": ones * -1e19}, learning_rate=1e33)
    with refused("INVALID_ARGUMENT", 'the weight of "mask"'):
        run.descend({"w": ones, "mask": [1]})
    assert run.bits() == before
    run.descend({"w": ones * 1e19}, learning_rate=1e33)
    run.stop()
    # Without an epsilon, a first gradient of 0 is 0 / 0.
    with refused("INVALID_ARGUMENT", 'the weight of "w"'):
        Run(run.admin, "m", config={"epsilon": 0}).descend({"w": np.append(ones[1:], 0)})


def test_patterns_choose_the_parameters_and_running_statistics_are_none(host):
    names = ("weight", "bias", "running_mean", "running_var")
    tensors = {
        f"{at}.{name}": np.ones(2, np.float32) for at in ("a.norm", "b.bn") for name in names
    }
    run = host(tensors | {"a.norm.count": np.int16([1])}, parameters=["*.norm.*", "b*n*.bias"])
    assert list(run.state()) == ["a.norm.weight", "a.norm.bias", "b.bn.bias"]
    assert list(run.state(parameters=["b*"])) == ["b.bn.bias"]
    for path, part in [
        ("b.bn.weight", "not started with"),
        ("a.norm.running_var", "running statistics"),
        ("a.norm.count", "INT16"),
    ]:
        with refused("INVALID_ARGUMENT", path, part):
            run.descend({path: [1, 1]})
    run.stop()
    with refused("INVALID_ARGUMENT", '"norm.*" matches none', "a.norm.weight"):
        Run(run.admin, "m", parameters=["a.*", "norm.*"])


def test_a_model_has_one_run_and_calls_name_it(operate):
    admin = operate()
    run = Run(admin, request_id="mine")
    assert Run(admin, request_id="mine").started == run.started
    for other in ("", "theirs"):
        with refused("ALREADY_EXISTS", run.started.id):
            Run(admin, request_id=other)
    assert run.call("Get", run_id="").run == run.started
    for method in ("Step", "Publish", "Get", "Stop"):
        with refused("NOT_FOUND", '"another"'):
            run.call(method, run_id="another")
    with refused("INVALID_ARGUMENT", "run_id"):
        run.call("Stop", run_id="")
    run.norm("layer_norm {}", "norm", {"x": X, "target": layer_norm(X)})
    gauges = {"step": 1, "unpublished_steps": 1, "loss": pytest.approx(1)}
    assert {name: admin.server.metric(f"kiln_training_{name}") for name in gauges} == gauges
    assert run.stop().step == 1
    assert "kiln_training_step{" not in admin.server.scrape()
    again = Run(admin)
    assert (again.step, again.started.id != run.started.id) == (0, True)
    with refused("NOT_FOUND"):
        run.descend(BETA)
    with refused("NOT_FOUND", "nope", "shift"):
        Run(admin, "nope")
    again.descend(BETA)
    admin.server.stop()
    assert "the steps after step 0 were not published" in admin.server.log


def test_a_start_takes_a_time_and_a_sum_and_refuses_what_makes_no_sense(operate):
    admin = operate()

    def state(time=7, total=(9, 9, 9, 9), path="norm.beta"):
        return {"path": path, "time": time, "sum": to_message("", total)}

    for fields, part in [
        ({"states": [state(time=-1)]}, "time"),
        ({"states": [state(total=[1, 1, 1, -1])]}, "negative"),
        ({"states": [state(total=[1, 1, 1, np.nan])]}, "not finite"),
        ({"states": [state(total=[1])]}, "FP32 [1]"),
        ({"states": [state(path="beta")]}, '"beta" is not a parameter'),
        ({"states": [state(), state()]}, "two states"),
        ({"config": {"epsilon": -1}}, "epsilon"),
        ({"config": {"lr_decay": np.inf}}, "lr_decay"),
        ({"config": {"grad_clipping": {}}}, "Value or a Norm"),
        ({"optimizer_record": b"junk"}, "the optimizer record"),
    ]:
        with refused("INVALID_ARGUMENT", part):
            Run(admin, **fields)
    run = Run(admin, states=[state()], config={"lr_decay": 1})
    assert run.step == 7
    run.descend({"norm.beta": [4, 4, 4, 4]}, learning_rate=8)
    weight, time, total = run.state()["norm.beta"]
    assert (time, list(total)) == (8, [25] * 4)
    assert_close(weight, [1 - 4 / 5] * 4, 1e-4)


def test_runs_and_their_calls_keep_to_the_server_s_limits(operate, repository):
    big = np.ones(MIB, np.float32)
    for name in "ab":
        write_safetensors(repository / f"{name}/1/model.safetensors", {"w": big, "v": big[:9]})
    limits = {"model": "25MiB", "request": "5MiB", "output": "6MiB", "admitted": "7MiB"}
    admin = operate(*(f"--max-{name}-bytes={size}" for name, size in limits.items()))
    run = Run(admin, "a")
    assert 8 * MIB < run.started.bytes == admin.server.metric("kiln_training_bytes") < 9 * MIB
    with refused("RESOURCE_EXHAUSTED", "--max-model-bytes"):
        Run(admin, "b")
    with refused("RESOURCE_EXHAUSTED", "--max-request-bytes"):
        run.descend({"w": np.float64(big)})
    with refused("RESOURCE_EXHAUSTED", "--max-admitted-bytes"):
        run.descend({"w": big})
    with refused("RESOURCE_EXHAUSTED", "--max-output-bytes", "fewer parameters"):
        run.state()
    assert run.descend({"w": np.float16(big)}).step == 1
    run.stop()
    assert Run(admin, "b").publish().version == 2
    await_idle(admin.server)
