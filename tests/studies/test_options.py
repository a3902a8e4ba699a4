"""The studies take the same arguments."""

import inspect
import json
from dataclasses import replace

import gymnasium as gym
import pytest
from support import POINTMASS, gliding

import wamprobe_gym as wp


@pytest.mark.parametrize("study", [wp.evaluate, wp.evaluate_closed_loop, wp.evaluate_action_chunks, wp.record])
def test_shared_arguments(study):
    assert {"task", "env_kwargs", "seed", "cache_dir", "executor"} <= set(inspect.signature(study).parameters)


def test_evaluate_takes_a_task():
    task = replace(gym.make(POINTMASS).unwrapped.task_spec, groups={"across": [0], "along": [1]}, resolution={})
    table = wp.evaluate(gliding(0.125), POINTMASS, suite="reference", task=task).table
    assert table.effect_gain_across.item() == pytest.approx(0.5)


def test_samples_have_a_flag(command, tmp_path):
    (tmp_path / "m.py").write_text("import wamprobe_gym as wp\nmodel = wp.from_step(lambda states, actions: states)")
    assert command("evaluate --benchmark pointmass --model m.py:model --contexts 4 --samples 3 --output run")[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["run"]["settings"]["samples"] == 3
