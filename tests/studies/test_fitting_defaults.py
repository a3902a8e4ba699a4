"""Defaults fit the model, and like is compared with like."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support import POINTMASS, Policy, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MPPI, PlainCEM, PolicyProposals, RandomShooting

QUICK = CEM(samples=16, iterations=2)


def skipping(skip):
    return wp.from_latent(
        lambda seen: seen[:, :2],
        lambda latents, actions: latents + 0.25 * actions.sum(1),
        f"skip-{skip}",
        frame_skip=skip,
        score=lambda future, goal: -np.linalg.norm(future.latents[:, -1] - goal, axis=1),
    )


@pytest.mark.parametrize("skips", [[5], [3], [2, 3]])
def test_default_horizons_fit_any_frame_skip(skips):
    models = [skipping(skip) for skip in skips]
    assert wp.evaluate(models, POINTMASS, contexts=10).table.top1_regret.max() < 0.1
    for planner in (None, CEM(), MPPI(), RandomShooting()):
        loop = wp.evaluate_closed_loop(models, POINTMASS, planner, episodes=3, controls=["no-op"])
        assert loop.table.closed_loop_return.idxmin() == "no-op"


def test_diagnose_takes_a_frame_skip_of_five():
    assert wp.diagnose(skipping(5), POINTMASS, episodes=12, contexts=20).verdicts.useful["skip-5"] != "fails"


@pytest.mark.parametrize("skip", [2, 5])
def test_an_exact_model_controls_whatever_its_frame_skip(skip):
    loop = wp.evaluate_closed_loop(skipping(skip), POINTMASS, episodes=20, controls=[])
    assert loop.table.closed_loop_success.item() == 1


def test_a_horizon_that_the_user_gave_is_not_changed():
    with pytest.raises(wp.WamprobeError, match="5"):
        wp.evaluate_closed_loop(skipping(5), POINTMASS, CEM(horizon=4), episodes=2)


def test_diagnose_plays_the_preset_as_a_closed_loop_study_does():
    model, goals = gliding(0.2), wp.Goals.collect(POINTMASS, pairs=4)
    options = {"preset": "jepa", "episodes": 4}
    diagnosed = wp.diagnose(model, POINTMASS, suite=goals, **options)
    played = wp.evaluate_closed_loop(model, POINTMASS, suite=goals, controls=[], **options)
    assert diagnosed.table.closed_loop_return["glide"] == played.table.closed_loop_return["glide"]


@pytest.mark.parametrize(
    ("line", "study"),
    [("evaluate --contexts 10", wp.evaluate), ("diagnose --episodes 3", wp.diagnose)],
)
def test_a_command_has_the_seed_of_its_function(command, line, study):
    Path("mine.py").write_text("from support import gliding\nmodel = gliding(0.1)")
    assert command(f"{line} --env {POINTMASS} --model mine.py:model --output run")[0] == 0
    _, flag, count = line.split()
    ours = study(gliding(0.1), POINTMASS, **{flag[2:]: int(count)})
    assert wp.Result.load("run").table.loc["glide"].dropna().to_dict() == ours.table.loc["glide"].dropna().to_dict()


def played(model, planner=QUICK, **options):
    return wp.evaluate_closed_loop(model, POINTMASS, planner, **{"episodes": 4, "controls": []} | options)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"planner": CEM(samples=64, iterations=2)}, "planner"),
        ({"planner": MPPI()}, "planner"),
        ({"execute_prefix": 2}, "executed prefix"),
    ],
)
def test_runs_of_different_methods_are_not_paired_unasked(change, named):
    first, second = played(gliding()), played(gliding(model_id="same"), **change)
    with pytest.raises(wp.WamprobeError, match=named):
        second.compare("same", "glide", "closed_loop_return", other=first)
    with pytest.raises(wp.WamprobeError, match=named):
        first.across({"gliding": ["glide", "same"]}, others=[second])
    assert second.compare("same", "glide", "closed_loop_return", other=first, differing=[named])["estimate"] != 0


def scored(weight):
    task = gym.make(POINTMASS).unwrapped.task_spec
    return {"task": replace(task, score=lambda states, goal: -weight * np.abs(states - goal).sum(axis=-1))}


def pendulum(scale=None, **arguments):
    env = gym.make("Pendulum-v1", **arguments)
    return {"env": env if scale is None else gym.wrappers.TransformReward(env, lambda reward: scale * reward)}


def proposing(gain):
    policy = Policy(lambda context, seeds: np.clip(gain * (context.goal - context.state), -1, 1)[:, None])
    return {"planner": PolicyProposals(policy)}


def searching(deviation):
    return {"planner": PlainCEM(samples=20, iterations=2, deviation=[deviation] * 2)}


def returns(env=POINTMASS, planner=QUICK, **options):
    model = (
        gliding()
        if env == POINTMASS
        else wp.from_step(lambda s, a: (s, a[:, 0]), "glide", outputs=("states", "rewards"))
    )
    return wp.evaluate_closed_loop(model, env, planner, episodes=2, steps=4, controls=[], **options)


@pytest.mark.parametrize(
    ("setting", "one", "other", "named"),
    [
        (scored, 1, 10, "task"),
        (pendulum, 1, 2, "env"),
        (lambda g: pendulum(g=g), 10, 2, "env"),
        (proposing, 1, -1, "proposals from"),
        (searching, 1, 0.01, "planner"),
    ],
)
def test_runs_that_differ_in_code_or_in_their_envs_arguments_are_not_paired_unasked(setting, one, other, named):
    first, same, second = (returns(**setting(value)) for value in (one, one, other))
    assert first.compare("glide", "glide", "closed_loop_return", other=same)["estimate"] == 0
    with pytest.raises(wp.WamprobeError, match=f"more than their models: {named} "):
        first.compare("glide", "glide", "closed_loop_return", other=second)
    assert first.compare("glide", "glide", "closed_loop_return", other=second, differing=[named])["estimate"] != 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda: {"env": "Pendulum-v1"}, lambda: pendulum(g=10, render_mode="rgb_array")),
        (lambda: {"planner": CEM(), "horizon": 3}, lambda: {"planner": CEM(horizon=3)}),
    ],
)
def test_one_setting_spelled_in_two_ways_is_paired(one, other):
    assert returns(**one()).compare("glide", "glide", "closed_loop_return", other=returns(**other()))["estimate"] == 0


def test_a_model_gains_nothing_on_itself():
    change = played(gliding()).compare("glide", "glide", "closed_loop_return", other=played(gliding()))
    assert (change["lower"], change["upper"]) == (0, 0)


def test_a_policy_is_paired_whatever_the_planner_that_it_never_used():
    first, second = played(homing()), played(homing(), MPPI())
    assert second.compare("policy", "policy", "closed_loop_return", other=first)["estimate"] == 0
