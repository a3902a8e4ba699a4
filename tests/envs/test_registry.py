"""What an env is comes from what it declares, and not from where its class was written."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import wamprobe_gym as wp
from wamprobe_gym.envs.planar.occluded import OccludedObjectEnv
from wamprobe_gym.envs.registry import ENTRIES
from wamprobe_gym.simulation.forking import runs_as_arrays


class Same(OccludedObjectEnv):
    pass


class Slower(OccludedObjectEnv):
    def step(self, action):
        return super().step(0.5 * np.asarray(action))


@pytest.mark.parametrize("entry", [each for each in ENTRIES if not each.costly], ids=lambda entry: entry.name)
def test_an_entry_describes_its_env(entry):
    env = gym.make(entry.id, obs_type="state")
    assert set(env.unwrapped.task_spec.suites) == set(entry.suites)
    assert env.spec.max_episode_steps == entry.time_limit
    assert runs_as_arrays(env) == entry.vectorised


def test_an_identical_subclass_runs_as_arrays_and_keeps_its_baselines():
    def ids(env):
        return [model.capabilities.model_id for model in wp.baselines(env)]

    assert runs_as_arrays(Same())
    assert ids(Same()) == ids("wamprobe/OccludedObject-v0")
    assert {"memoryless", "wrong-memory"} <= set(ids(Same()))
    assert not runs_as_arrays(Slower())


def test_importing_the_scorecard_folder_leaves_the_function():
    code = "import wamprobe_gym.scorecard.card, wamprobe_gym as wp; assert callable(wp.scorecard)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
