"""An option is declared once, and then works in each study that it bears on, in Python and as a flag."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import typer
from support import BLOCKPUSH, POINTMASS, ROOT, dynamics, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.cli import build_app
from wamprobe_gym.planners import CEM

QUICK = CEM(samples=16, iterations=2)
OF_EPISODES = {"steps", "execute_prefix", "stop_at_success", "keep_trajectories", "non_finite", "resamples", "task"}
OF_PLANNING = OF_EPISODES | {"planner", "horizon", "discount", "terminal_value", "frame_distance", "preset", "suite"}
STUDIES = {
    "diagnose": (wp.diagnose, OF_PLANNING | {"contexts", "episodes", "frame_encoder"}),
    "rank-models": (wp.rank_models, OF_PLANNING),
    "robustness": (wp.evaluate_robustness, OF_PLANNING | {"contexts", "episodes", "frame_encoder"}),
    "evaluate": (wp.evaluate_closed_loop, OF_PLANNING | {"episodes", "controls", "budgets"}),
    "rank-policies": (wp.rank_policies, OF_EPISODES | {"episodes"}),
    "experiment-report": (wp.evaluate_action_chunks, {"suite", "contexts", "task", "resamples"}),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_and_its_command_take_the_same_options(name):
    study, wanted = STUDIES[name]
    wanted = wanted | {"seed", "env_kwargs", "cache_dir"}
    flags = {flag for each in typer.main.get_command(build_app()).commands[name].params for flag in each.opts}
    assert wanted <= inspect.signature(study).parameters.keys()
    assert {"--" + {"task": "task-spec"}.get(each, each).replace("_", "-") for each in wanted} <= flags
    assert all(f"\n    {each}: " in study.__doc__ for each in wanted)


def test_a_misspelled_option_names_the_study():
    with pytest.raises(TypeError, match=r"rank_models\(\) got an unexpected keyword argument 'stepz'"):
        wp.rank_models(gliding(), POINTMASS, stepz=3)


@pytest.mark.parametrize("suite", ["challenge", "goals", lambda: wp.Goals.collect(POINTMASS, pairs=6, ahead=5)])
def test_a_race_takes_a_suite(suite):
    suite, models = suite() if callable(suite) else suite, [gliding(-0.25, model_id="back"), gliding()]
    result = wp.rank_models(models, POINTMASS, 20, QUICK, suite=suite, steps=8)
    assert result.table.index[0] == "glide"
    assert result.options["suite"] == ("challenge" if suite == "challenge" else "goals")
    assert result.table.episodes.sum() <= 20


def test_a_race_keeps_each_models_own_episodes():
    models = [gliding(-0.25, model_id="back"), gliding()]
    result = wp.rank_models(models, POINTMASS, 12, QUICK, steps=8, keep_trajectories=True)
    kept = result.trajectories[["model_id", "context_id"]].drop_duplicates()
    assert kept.model_id.value_counts().to_dict() == result.table.episodes.to_dict()
    for model_id, context_id in kept.to_numpy():
        result.replay(model_id, context_id, gym.make(POINTMASS))
    with pytest.raises(wp.WamprobeError, match="didn't play"):
        result.replay("back", kept.context_id[kept.model_id == "glide"].iloc[-1], gym.make(POINTMASS))


def test_a_diagnosis_starts_from_a_suite():
    result = wp.diagnose(wp.from_step(dynamics("BlockPush")), BLOCKPUSH, QUICK, 3, suite="random", contexts=4, steps=4)
    assert (result.options["suite"], result.profile.options["suite"]) == ("random", "random")
    assert set(result.profile.per_context.phase) == {"random play"}


@pytest.mark.parametrize("suite", [None, "goals"])
def test_robustness_keeps_the_episodes_of_each_variation(suite):
    slow, sizes = {"slow": {"physics": {"speed": 0.05}}}, {"episodes": 2, "contexts": 2, "steps": 3}
    result = wp.evaluate_robustness(gliding(), POINTMASS, slow, QUICK, suite=suite, keep_trajectories=True, **sizes)
    moves = result.trajectories.groupby(["model_id", "context_id"])[["x", "y"]].diff().abs().max(axis=1)
    longest = moves.groupby(result.trajectories.model_id).max()
    assert longest["slow"] <= 0.05 + 1e-9 < longest["unchanged"]


def test_robustness_says_when_there_was_no_control_to_lose():
    slow = {"slow": {"physics": {"speed": 0.05}}}
    result = wp.evaluate_robustness(gliding(0), POINTMASS, slow, QUICK, episodes=2, contexts=2, steps=3)
    assert "never succeeds on the unchanged env" in str(result).splitlines()[1]


def test_policies_keep_their_real_episodes_only_when_asked():
    ranked = {"a": homing(), "b": homing(8)}, gliding(), POINTMASS, 2
    assert wp.rank_policies(*ranked, steps=4, keep_trajectories=True).trajectories.step.max() == 4
    with pytest.raises(wp.WamprobeError, match="keep_trajectories"):
        _ = wp.rank_policies(*ranked, steps=4).trajectories


OWN_CODE = """
from dataclasses import replace
import gymnasium as gym, numpy as np, wamprobe_gym as wp
planner = wp.planners.CEM(samples=9, iterations=1)
usual = gym.make("wamprobe/PointMass-v0").unwrapped.task_spec
task = replace(usual, score=lambda states, goal: 7 - np.abs(states - goal).sum(-1))
"""


def test_flags_name_code_of_your_own_and_give_what_python_does(command):
    Path("own.py").write_text(OWN_CODE)
    exec(OWN_CODE, own := {})
    line = (
        "rank-models --benchmark pointmass --model support:gliding --budget 4 --steps 5 --suite challenge --output run"
    )
    assert command(f"{line} --planner own.py:planner --task-spec own.py:task --workers 2")[::2] == (0, "")
    ours = wp.rank_models(gliding(), POINTMASS, 4, own["planner"], steps=5, suite="challenge", task=own["task"])
    stored = wp.Result.load("run")
    assert stored.table.closed_loop_return.item() == ours.table.closed_loop_return.item() > 3
    assert stored.options.items() >= {"steps": 5, "suite": "challenge", "seed": 0, "task": "TaskSpec"}.items()
    assert stored.options["planner"].startswith("CEM(samples=9,")


@pytest.mark.parametrize("name", ["demo", "closed-loop-study --steps 2", "video-control-study"])
def test_a_task_with_no_suites_gets_random_contexts(command, name):
    Path("own.py").write_text(OWN_CODE + "task = replace(task, suites={})")
    assert command(f"{name} --benchmark pointmass --contexts 2 --task-spec own.py:task --output run")[::2] == (0, "")


NEW_OPTION = """    patience: int = option(3, Topic.EPISODES, "Steps to wait.", count(9))\n"""
USES_IT = """
import wamprobe_gym as wp
from wamprobe_gym.cli import run
model, env = wp.from_step(lambda states, actions: states + actions), "wamprobe/PointMass-v0"
assert wp.rank_models(model, env, 3, steps=1, patience=5).options["patience"] == 5
assert "patience: Steps to wait." in wp.diagnose.__doc__ and "patience" not in wp.evaluate.__doc__
line = "closed-loop-study --benchmark pointmass --episodes 2 --output run --patience".split()
assert run([*line, "10"]) == 1 and run([*line, "4"]) == 0
assert wp.Result.load("run").options["patience"] == 4
"""


def test_a_new_option_takes_one_line(tmp_path):
    package = shutil.copytree(ROOT / "wamprobe_gym", tmp_path / "wamprobe_gym")
    declarations, mark = package / "harness/options.py", "    # These are no options."
    declarations.write_text(declarations.read_text().replace(mark, NEW_OPTION + mark))
    done = subprocess.run([sys.executable, "-c", USES_IT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "patience must be a whole number from 1 to 9" in done.stderr


def test_options_are_plain_data_whatever_was_given(tmp_path):
    result = wp.evaluate_closed_loop(
        [], POINTMASS, episodes=np.int64(2), controls="no-op", env_kwargs={"arena": np.float32(2)}
    )
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).options.items() >= {"controls": ["no-op"], "env_kwargs": {"arena": 2}}.items()
