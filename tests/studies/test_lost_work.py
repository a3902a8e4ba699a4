"""Finished work survives other runs, other models and mistakes."""

import multiprocessing
import os
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, KilledWorker, LocalCluster
from support import POINTMASS, Model, Policy, folder_bytes, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.harness.workers import run_pieces
from wamprobe_gym.planners import CEM
from wamprobe_gym.storage.locking import locked

NAN = wp.from_step(lambda states, actions: states * np.nan, "nan")
NEVER = Model(lambda *_: pytest.fail("the work began"), "never")
SMALL = CEM(samples=16, horizon=4)


def test_writers_take_turns_and_leave_no_trace(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add():
        for _ in range(40):
            with locked(tmp_path / "deep/er/run"):
                count.write_text(str(int(count.read_text()) + 1))

    writers = [multiprocessing.get_context("fork").Process(target=add) for _ in range(3)]
    for act in ("start", "join"):
        for writer in writers:
            getattr(writer, act)()
    assert folder_bytes(tmp_path) == {"count": b"120"}


@pytest.mark.parametrize("kind", ["run", "log"])
def test_two_saves_into_one_folder_leave_one_whole(kind, tmp_path):
    logs = [wp.record(POINTMASS, contexts=600, seed=seed) for seed in (1, 2)]
    outputs = logs if kind == "log" else [wp.evaluate(gliding(), log) for log in logs]
    savers = [threading.Thread(target=each.save, args=(tmp_path / "out",)) for each in outputs]
    for act in ("start", "join"):
        for saver in savers:
            getattr(saver, act)()
    assert type(outputs[0]).load(tmp_path / "out").fingerprint in {log.fingerprint for log in logs}


@contextmanager
def another_run_in(folder):
    holding, done = threading.Event(), threading.Event()

    def hold():
        with locked(folder):
            holding.set()
            done.wait()

    holder = threading.Thread(target=hold)
    holder.start()
    holding.wait()
    try:
        yield
    finally:
        done.set()
        holder.join()


@pytest.mark.parametrize("line", ["demo", "record --benchmark pointmass", "gallery --contexts 2"])
def test_a_second_command_is_refused_before_it_works(command, line):
    with another_run_in(Path("out")):
        status, _, err = command(f"{line} --output out")
    assert (status, "another run is writing to out" in err, list(Path().iterdir())) == (1, True, [])
    assert command(f"{line} --output out")[0] == 0


@pytest.mark.parametrize(
    ("study", "good", "bad"),
    [
        (lambda models: wp.evaluate(models, POINTMASS, contexts=600), gliding(), NAN),
        (lambda models: wp.evaluate_closed_loop(models, POINTMASS, SMALL, 3, steps=4, budgets=[4]), gliding(), NAN),
        (lambda models: wp.evaluate_action_chunks(models, POINTMASS), homing(), Policy(lambda c, s: 1 / 0, "nan")),
    ],
)
def test_one_failure_keeps_the_other_models(study, good, bad):
    with pytest.warns(UserWarning, match="other models go on"), pytest.raises(wp.ModelError, match="'nan'") as caught:
        study([bad, good])
    kept, alone = caught.value.result, study([good])
    pd.testing.assert_frame_equal(kept.intervals, alone.intervals)
    pd.testing.assert_frame_equal(kept.budget_sweep, alone.budget_sweep)
    assert set(caught.value.finished.model_id) == set(alone.table.index)
    assert "Skipped nan: model 'nan'" in repr(kept)


@pytest.mark.parametrize("line", ["evaluate --benchmark pointmass", "closed-loop-study --benchmark pointmass"])
def test_a_command_writes_the_other_models_or_counts_divergence(command, line):
    line += f" --model {__name__}:NAN --model support:gliding --contexts 10 --output out"
    status, _, err = command(line)
    assert (status, "the other models' run is in out" in err) == (1, True)
    assert {"glide", "nan"} & set(wp.Result.load("out").table.index) == {"glide"}
    assert command(f"{line} --non-finite diverge")[0] == 0
    assert wp.Result.load("out").table.divergence[["nan", "glide"]].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: wp.evaluate(NEVER, POINTMASS, frame_distance="ssim"), "frame_distance"),
        (lambda: wp.evaluate(NEVER, POINTMASS, executor=4), "executor"),
        (lambda: wp.evaluate(NEVER, POINTMASS, non_finite="skip"), "non_finite"),
        (lambda: wp.evaluate([NEVER, gliding(frame_skip=3)], POINTMASS, horizon=4), "frame skip"),
        (lambda: wp.evaluate_closed_loop(NEVER, POINTMASS, budgets=[8, 2.5]), "budgets"),
        (lambda: wp.evaluate_closed_loop(NEVER, POINTMASS, budgets=8), "budgets must be a list"),
        (lambda: wp.evaluate_action_chunks(homing(), POINTMASS, settings={"nfe": 1}), "list of dicts"),
        (lambda: wp.record(POINTMASS, policy=NEVER.predict, output=__file__), "is a file"),
    ],
)
def test_arguments_are_checked_before_the_work(call, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        call()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate --benchmark pointmass --closed-loop --budgets 8,1 --output new", "samples"),
        ("evaluate --benchmark pointmass --closed-loop --output out", "open-loop is a file"),
        ("closed-loop-study --control-steps 0 --output new", "steps"),
        ("closed-loop-study --resamples 1 --output new", "resamples"),
        ("closed-loop-study --output out", "gripper-catch is a file"),
        ("render --output out/folder.mp4", "is a folder"),
    ],
)
def test_commands_check_everything_first(command, line, cause):
    Path("out/folder.mp4").mkdir(parents=True)
    for name in ("open-loop", "gripper-catch"):
        Path("out", name).touch()
    status, _, err = command(f"{line} --model {__name__}:NEVER")
    assert (status, cause in err) == (1, True)


def test_lists_may_be_arrays():
    loop = wp.evaluate_closed_loop(
        gliding(), POINTMASS, SMALL, np.int64(2), steps=2, budgets=2 ** np.arange(2, 4), controls=np.array(["no-op"])
    )
    assert set(loop.budget_sweep.candidates) == {4, 8}
    assert "prefix_score_2" in wp.evaluate_action_chunks(homing(), POINTMASS, prefixes=np.arange(1, 3)).table


def test_a_piece_that_kills_every_dask_worker_gets_one_line():
    class Doomed:
        def submit(self, *_):
            future = Future()
            future.set_exception(KilledWorker("piece", None, 3))
            return future

    with pytest.raises(wp.WamprobeError, match=r"worker process died.*--cache-dir.*resumes"):
        wp.evaluate(gliding(), POINTMASS, contexts=2, executor=Doomed())


@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_weights_do_not_travel_with_each_piece(kind, monkeypatch):
    weights, sent = os.urandom(1_000_000), []

    def run(executor):
        submit = executor.submit

        def counting(function, *arguments):
            sent.extend(len(each) for each in arguments if isinstance(each, bytes))
            return submit(function, *arguments)

        monkeypatch.setattr(executor, "submit", counting)
        return list(run_pieces(lambda piece: weights[piece], list(range(20)), executor))

    if kind == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            found = run(pool)
    else:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=1, **loopback) as cluster, Client(cluster, set_as_default=False) as client:
            found = run(client.get_executor(pure=False))
    assert found == list(weights[:20])
    assert sum(sent) < 10_000
