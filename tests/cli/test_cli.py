import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES, folder_bytes

import wamprobe_gym as wp

MODELS = """
import numpy as np, wamprobe_gym as wp
nan = wp.from_step(lambda states, actions: states * np.nan, "nan")
raises = wp.from_step(lambda states, actions: 1 / 0, "raises")
twin = wp.from_step(lambda states, actions: states, "copy-last-frame")
planner_shy = wp.from_step(lambda states, actions: states if len(states) == 16 * 10 else 1 / 0, "shy")
def step(states, actions): ...
class OpenpiPolicy:
    def infer(self, observation): ...
"""
EVALUATE = "evaluate --benchmark pointmass --contexts 10 --output out --model"
COMPARE = "compare RUN RUN --output out --left-model glide --right-model"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("demo --benchmark pointmas --output out", "did you mean 'pointmass'"),
        ("demo --contexts 0 --output out", "contexts must be a whole number from 1"),
        ("demo --contexts 99999999999 --output out", "1,000,000"),
        ("demo --contexts many --output out", "Invalid value for '--contexts'"),
        ("demo --output models.py/out", "is a file"),
        ("demo --task object-task0 --output out", "--benchmark libero"),
        ("demo --workers 0", "--workers"),
        ("demos", "No such command"),
        (f"{EVALUATE} models.py:nan", "non-finite"),
        (f"{EVALUATE} models.py:raises", "ZeroDivisionError"),
        (f"{EVALUATE} models.py:twin", "duplicate model id"),
        (f"{EVALUATE} models.py:absent", "defines no 'absent'"),
        (f"{EVALUATE} models.py:step", "wp.from_step"),
        ("serve --model models.py:OpenpiPolicy", "server.py models.py:OpenpiPolicy"),
        (f"{EVALUATE} models.py", "FILE.py:NAME"),
        (f"{EVALUATE} absent.py:model", "no model file"),
        (f"{EVALUATE} absent_module:model", "No module named"),
        (f"{EVALUATE} broken.py:model", "SyntaxError"),
        (f"{EVALUATE} models.py:nan --episodes 3", "--closed-loop"),
        (f"{EVALUATE} models.py:nan --closed-loop --episodes 0", "episodes must be"),
        ("closed-loop-study --model models.py:nan --contexts 100001 --output out", "1 to 100,000"),
        (f"{EVALUATE} models.py:nan --closed-loop --controls no-op,orcale", "did you mean 'oracle'"),
        ("closed-loop-study --benchmark occluded-object --suite reference --output out", "unknown suite"),
        (f"{EVALUATE} models.py:nan --env-kwargs arena=1", "JSON object"),
        (f"{EVALUATE} models.py:nan --log somewhere", "--log settles"),
        ("evaluate --env Absent-v0 --model models.py:nan", "can't make the env"),
        ("evaluate --env Pendulum-v1 --model models.py:nan --closed-loop", "can't plan"),
        ("evaluate --model models.py:nan", "name the task"),
        ("evaluate --benchmark pointmass", "name a model"),
        ("evaluate --log . --predictions p.npz", "not a branch log"),
        ("report . --output out", "not a run"),
        ("report RUN --output out --resamples 0", "resamples"),
        (f"{COMPARE} absent --metric state_fde", "unknown model 'absent'"),
        (f"{COMPARE} glide --metric fde", "unknown metric"),
        ("closed-loop-study --execute-prefix 9 --output out", "longer than the horizon"),
        ("dataset-validate absent.jsonl", "No such file"),
        ("release-audit .", "exactly one"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(command, line, cause):
    Path("models.py").write_text(MODELS)
    Path("broken.py").write_text("def (")
    status, out, err = command("", *(FIXTURES / "v1/run" if word == "RUN" else word for word in line.split()))
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path.name for path in Path().iterdir()} <= {"models.py", "broken.py", "__pycache__"}


def test_report_and_compare(command):
    for folder, seed in (("a", 1), ("same", 1), ("b", 2)):
        command(f"demo --suite challenge --contexts 15 --seed {seed} --output {folder}")
    command("report a/summary.json --output again")
    assert folder_bytes("a") == folder_bytes("same") == folder_bytes("again")
    command("report a --output other --resamples 200 --seed 5")
    assert wp.Result.load("other").table.equals(wp.Result.load("a").table)
    assert not wp.Result.load("other").intervals.equals(wp.Result.load("a").intervals)

    models = "--left-model copy-last-frame --right-model oracle-pointmass --metric effect_error --output c.json"
    status, _, err = command(f"compare a b {models}")
    assert (status, "suite_seed 1 against 2" in err, Path("c.json").exists()) == (1, True, False)
    assert "1 - oracle-pointmass 0 = 1" in command(f"compare a same {models}")[1]
    assert (
        json.loads(Path("c.json").read_text()).items()
        >= {"estimate": 1, "contexts": 15, "paired_by": "content"}.items()
    )


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("demo --output .", "report.md"),
        ("demo --output .", "summary.json"),
        ("report RUN --output .", "results.jsonl"),
        ("dataset-export --output mine.jsonl", "mine.jsonl"),
        ("compare RUN RUN --left-model glide --right-model glide --metric state_fde --output c.json", "c.json"),
        ("scorecard LONG --output .", "world_in_world_metrics.json"),
    ],
)
def test_an_output_replaces_only_its_own_kind(command, line, name):
    named = {"RUN": FIXTURES / "v1/run", "LONG": FIXTURES / "scorecard/long.csv"}
    words = [named.get(word, word) for word in line.split()]
    Path(name).write_text('{"success_rate": 0.44}')
    status, out, err = command("", *words)
    assert (status, out, f"over {name}, which is something else" in err) == (1, "", True)
    assert folder_bytes(".") == {name: b'{"success_rate": 0.44}'}
    Path(name).write_text("")
    assert command("", *words)[0] == 0
    whole = folder_bytes(".")
    Path(name).write_bytes(whole[name][:-20])
    assert command("", *words)[0] == 0
    assert folder_bytes(".") == whole


def test_halves_of_two_runs_in_one_folder_are_told_apart(command):
    Path("models.py").write_text(MODELS)
    loop = "--closed-loop --episodes 2 --controls no-op"
    assert [command(f"{EVALUATE} support:gliding {loop}")[2] for _ in range(2)] == ["", ""]
    assert "the run in out is an earlier one" in command(f"{EVALUATE} models.py:planner_shy {loop}")[2]
    assert "the run in out/open-loop is an earlier one" in command("demo --output out")[2]


def test_comparing_closed_loop_runs_names_what_else_differs(command):
    for planner in ("cem", "fixed"):
        command(f"{EVALUATE} support:gliding --closed-loop --episodes 2 --controls none --planner {planner}")
        Path("out").rename(planner)
    line = "compare cem fixed --left-model glide --right-model glide --metric"
    status, out, err = command(f"{line} closed_loop_return")
    assert (status, out, "planning horizon 12 against 4" in err) == (1, "", True)
    assert "glide" in command(f"{line} closed_loop_return --differing planner", "--differing", "planning horizon")[1]
    assert "state_fde is in cem/open-loop" in command(f"{line} state_fde")[2]


def test_finished_episodes_are_written_when_a_model_fails(command):
    Path("models.py").write_text(MODELS)
    status, _, err = command(f"{EVALUATE} models.py:planner_shy --closed-loop --episodes 2")
    assert (status, "6 finished episodes of all controllers are in" in err) == (1, True)
    assert len(Path("out/finished-episodes.jsonl").read_text().splitlines()) == 6


@pytest.mark.parametrize(("controls", "rows"), [("none", []), ("no-op,oracle", ["oracle-pointmass", "no-op"])])
def test_the_flags_choose_the_controls_and_the_planning_horizon(command, controls, rows):
    assert command(f"{EVALUATE} support:gliding --closed-loop --episodes 2 --horizon 5 --controls {controls}")[0] == 0
    assert list(wp.Result.load("out").table.index) == ["glide", *rows]
    assert json.loads(Path("out/summary.json").read_text())["run"]["settings"]["planning horizon"] == 5


def test_a_policy_can_propose(command):
    line = "closed-loop-study --benchmark pointmass --suite random --contexts 3 --policy support:homing --output run"
    assert command(line)[0] == 0
    assert wp.Result.load("run").table.closed_loop_success["policy-alone"] == 1


def test_video_control_study(command):
    assert command("video-control-study --benchmark gripper-catch --contexts 3 --output run")[0] == 0
    table = wp.Result.load("run").table
    assert table.loc[["oracle-inverted", "copy-last-frame"], "top1_regret"].tolist() == [0, 1]
    assert table.psnr["oracle-inverted"] < 3 < 20 < table.psnr["copy-last-frame"]


def test_progress_shows_on_a_terminal(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Working" in command("demo")[2]


def test_importing_loads_nothing_heavy_and_the_module_runs():
    program = "import sys, gymnasium; before = {*sys.modules}; import wamprobe_gym; print(*{*sys.modules} - before)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(loaded) == ["wamprobe_gym", "wamprobe_gym.envs", "wamprobe_gym.envs.registry"]
    assert (
        subprocess.check_output([sys.executable, "-m", "wamprobe_gym", "--version"], text=True)
        == f"wamprobe-gym {wp.__version__}\n"
    )


def test_a_model_that_fails_to_close_loses_nothing(command, tmp_path):
    (tmp_path / "m.py").write_text(
        "from support import gliding\nmodel = gliding()\nmodel.close = lambda: 1 / 0",
    )
    status, _, errors = command("evaluate --benchmark pointmass --model m.py:model --contexts 4 --output run")
    assert (status, errors) == (0, "warning: model 'glide' failed to close: ZeroDivisionError: division by zero\n")
    assert (tmp_path / "run/summary.json").is_file()
