"""Whole runs on a served model, and the serve command."""

import multiprocessing
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import remote_support
from remote_support import ACTIONS, SEEDS, context

import wamprobe_gym as wp
from wamprobe_gym import ModelCapabilities, ModelError, Prediction
from wamprobe_gym.cli import run as run_command
from wamprobe_gym.models.remote import server
from wamprobe_gym.models.remote.client import connect

cleanup, serve = remote_support.cleanup, remote_support.serve


class Noisy:
    """A stochastic PointMass model that fails once it has answered for `budget` contexts."""

    capabilities = ModelCapabilities("noisy", stochastic=True, batch_size=2, revision="1")

    def __init__(self, budget=np.inf):
        self.budget, self.answered = budget, 0

    def predict_future(self, context, actions, *, seeds):
        if self.answered >= self.budget:
            raise MemoryError
        self.answered += len(context)
        noise = np.array([np.random.default_rng(seed).normal(0, 0.01) for seed in seeds])
        return Prediction(states=context.state[:, None, None] + 0.2 * actions.cumsum(2) + noise[:, None, None, None])


def saved(result, folder):
    return [path.read_bytes() for path in result.save(folder) if path.name != "latency.json"]


@pytest.mark.parametrize("closed_loop", [False, True])
def test_a_run_on_a_served_model_resumes_and_has_the_same_bytes(serve, tmp_path, monkeypatch, closed_loop):
    # So few episodes would otherwise be played, and lost, together.
    monkeypatch.setattr("wamprobe_gym.experiments.episodes.Episodes.piece_size", lambda *_, **__: 1)

    def run(model, **options):
        if closed_loop:
            return wp.evaluate_closed_loop(
                [model], "wamprobe/PointMass-v0", episodes=4, steps=2, controls=(), **options
            )
        return wp.evaluate([model], wp.record("wamprobe/PointMass-v0", contexts=6), **options)

    local = Noisy()
    expected = saved(run(local), tmp_path / "local")
    failing = serve(Noisy(budget=local.answered * 0.8))
    with pytest.raises(ModelError, match=r"'noisy', on context .*reported an error: MemoryError"):
        run(connect(failing.url), cache_dir=tmp_path / "cache")
    restarted = Noisy()
    assert saved(run(connect(serve(restarted).url), cache_dir=tmp_path / "cache"), tmp_path / "served") == expected
    assert 0 < restarted.answered < local.answered


def test_worker_processes_use_a_served_model(serve):
    log = wp.record("wamprobe/PointMass-v0", contexts=4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        result = wp.evaluate([connect(serve(Noisy()).url)], log, executor=workers)
    assert result.table.equals(wp.evaluate([Noisy()], log).table)


def test_the_serve_command(cleanup, tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(
        "import wamprobe_gym as wp\n"
        "print('loading')\n"
        "model = wp.from_step(lambda states, actions: states + actions, model_id='sum')\n"
    )
    arguments = ["serve", "--model", f"{tmp_path / 'model.py'}:model", "--port", "0"]
    with monkeypatch.context() as patch:
        patch.setattr(socket, "create_server", None)
        assert run_command([*arguments, "--host", "0.0.0.0"]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "needs an API key" in printed.err

    serve_forever = server.Server.serve_forever

    def ask(bound):
        try:
            return connect(bound.url, api_key="k").predict_future(context(), ACTIONS, seeds=SEEDS)
        finally:
            bound.shutdown()

    def serve_one_client(bound):
        answers.append(cleanup.enter_context(ThreadPoolExecutor()).submit(ask, bound))
        serve_forever(bound)

    answers = []
    monkeypatch.setattr(server.Server, "serve_forever", serve_one_client)
    monkeypatch.setenv("WAMPROBE_API_KEY", "k")
    assert run_command(arguments) == 0
    assert answers[0].result().states[0, 0].tolist() == [[1, 3], [3, 6]]
    assert "serving at ws://127.0.0.1:" in capsys.readouterr().out
