"""The Python client's training runs, against real servers."""

import asyncio
import itertools
import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from kiln_testing.operating import ADMIN_TOKEN, X
from kiln_testing.programs import PATIENCE, eventually
from kiln_testing.reference import assert_close, layer_norm
from kiln_testing.sdk import kiln_client as kc

GRADIENT = np.float32([1, -2, 3, 0.5])


def admin_of(address, kind=kc.Client):
    return kind(address, token=ADMIN_TOKEN, timeout=PATIENCE)


@pytest.fixture
def client(operate):
    with admin_of(operate().server.address) as made:
        yield made


def test_steps_follow_adagrad_and_a_published_run_resumes(client, tmp_path):
    config = {"lr_decay": 0.5, "epsilon": 0.25, "weight_decay": None, "grad_clipping": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    beta, total = np.ones(4), np.zeros(4)
    with client.train("shift", parameters="*.beta", config=tmp_path / "config.json") as run:
        assert (list(run.parameters), run.config["lr_decay"]) == (["norm.beta"], 0.5)
        for step in (1, 2, 3):
            assert (
                run.step_gradients({"norm.beta": GRADIENT * step}, learning_rate=0.1).step == step
            )
            total += (GRADIENT * step) ** 2
            beta -= 0.1 / (1 + (step - 1) * 0.5) * GRADIENT * step / (np.sqrt(total) + 0.25)
        with pytest.raises(kc.InvalidArgumentError):
            run.step_gradients({"norm.beta": [1, 2]}, learning_rate=0.1)
        now = run.get(weights=True)
        assert (now.step, now.states["norm.beta"].time) == (3, 3)
        assert_close(now.states["norm.beta"].sum, total)
        assert_close(now.weights["norm.beta"], beta)
        assert run.publish() == kc.Published(2, 3, True, True, ())
        assert not run.publish().created and (run.base_version, run.base_step) == (2, 3)
        with pytest.raises(kc.AlreadyExistsError):
            client.train("shift")
    assert_close(client.infer("shift", x=X)["y"], layer_norm(X) + beta)
    with pytest.raises(kc.NotFoundError):
        client.find_run("shift")

    files = client.export("shift", tmp_path / "out").files
    (record,) = [
        path for path in files if path.name.startswith("optimizer.") and path.suffix != ".json"
    ]
    given = {"fresh": True, "states": now.states}
    for source, step in [({}, 3), ({"fresh": True}, 0), (given, 3), ({"optimizer": record}, 3)]:
        with client.train("shift", **source) as run:
            assert run.step == step
            assert_close(run.get("*.beta").states["norm.beta"].sum, total * (step > 0))


def test_a_training_config_gives_its_optimizer_s(client):
    with client.train("shift", config={"optimizer": {"lr_decay": 0.5}, "num_epochs": 3}) as run:
        assert run.config["lr_decay"] == 0.5


def test_a_norms_step_lowers_its_loss_under_asyncio(operate):
    async def train(address):
        async with admin_of(address, kc.AsyncClient) as client, await client.train("shift") as run:
            target = np.float32(layer_norm(X))
            step = {"op": "layer_norm", "path": "norm", "x": X, "learning_rate": 0.2}
            losses = [(await run.step_norm(**step, target=target)).loss for _ in range(10)]
            assert losses[0] == pytest.approx(1) and losses[-1] < 0.1
            # The output does not move with the sum of a row.
            stepped = await run.step_norm(**step, diff_y=X)
            assert stepped.loss is None and np.abs(stepped.diff_x).max() > 0
            np.testing.assert_allclose(stepped.diff_x.sum(-1), 0, atol=1e-4)
            assert (run.step, (await client.find_run("shift")).id) == (11, run.id)
            with pytest.raises(kc.InvalidArgumentError, match="either target or diff_y"):
                await run.step_norm(**step)

    asyncio.run(train(operate().server.address))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"beta_1": 0.9}}, "not an AdaGradConfig.*beta_1"),
        ({"fresh": True, "optimizer": b"record"}, "either fresh"),
    ],
)
def test_a_start_that_makes_no_sense_is_not_sent(options, message):
    with pytest.raises(kc.InvalidArgumentError, match=message):
        kc.Client("unix:never-called").train("shift", **options)


def test_a_run_is_found_on_any_replica(operate):
    low, high = sorted(operate().server.address for _ in range(2))
    with admin_of(high) as direct, admin_of(f"ipv4:{low},{high}") as both:
        started = direct.train("shift")
        run = both.find_run("shift")
        assert run.id == started.id
        run.step_gradients({"norm.beta": GRADIENT}, learning_rate=0.1)
        with pytest.raises(kc.AbortedError):
            started.step_gradients({"norm.beta": -GRADIENT}, learning_rate=0.1)
        assert (started.get(sums=False).states["norm.beta"], started.step) == ((1, None), 1)


class Balancer:
    """Gives each TCP connection to the next of some servers, as a ClusterIP does."""

    def __init__(self, addresses):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._next = itertools.cycle(address.split(":") for address in addresses)
        self._callers = []
        self.loses_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError), self._listener:
            while caller := self._listener.accept()[0]:
                self._callers.append(caller)
                pair = caller, socket.create_connection(next(self._next))
                threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, caller, server):
        with suppress(OSError), caller, server:
            while True:
                source = select.select([caller, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is caller or not self.loses_replies:
                    (server if source is caller else caller).sendall(data)

    def cut(self):
        for caller in list(self._callers):
            with suppress(OSError):
                caller.shutdown(socket.SHUT_RD)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)


def test_a_step_counts_once_though_its_reply_is_lost_and_the_connection_moves(operate):
    addresses = [operate().server.address for _ in range(3)]
    balancer = Balancer(addresses)
    with admin_of(balancer.address) as client, admin_of(addresses[0]) as direct:
        run = client.train("shift")
        watched = direct.find_run("shift")
        balancer.loses_replies = True
        with ThreadPoolExecutor() as pool:
            stepped = pool.submit(run.step_gradients, {"norm.beta": GRADIENT}, learning_rate=0.1)
            eventually(lambda: watched.get().step == 1)
            balancer.cut()
            balancer.loses_replies = False
            assert stepped.result().step == 1
        run.step_gradients({"norm.beta": GRADIENT}, learning_rate=0.1)
        assert_close(watched.get().states["norm.beta"].sum, 2 * GRADIENT**2)
    balancer.close()
