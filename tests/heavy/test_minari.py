"""Minari itself loads what we save, and a plain env gives the same observations."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from support import BLOCKPUSH, ROOT

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def experience(env, **kwargs):
    def step(states, actions):
        return states, actions.reshape(len(states), -1)[:, 0] * states[:, 0]

    model, planner = wp.from_step(step, outputs=("states", "rewards")), RandomShooting(samples=4, horizon=3)
    return wp.evaluate_closed_loop(model, env, planner, 2, steps=12, controls=["oracle"], env_kwargs=kwargs).experience(
        budget=120
    )


def require_replays(dataset, env):
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(dataset.episode_indices), strict=True):
        seen = [env.reset(seed=int(about["seed"]))[0], *(env.step(action)[0] for action in episode.actions)]
        stacked = (
            {key: np.array([each[key] for each in seen]) for key in seen[0]}
            if isinstance(seen[0], dict)
            else np.array(seen)
        )
        np.testing.assert_equal(episode.observations, stacked)
        assert episode.terminations[-1] or episode.truncations[-1]


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (BLOCKPUSH, {}),
        (BLOCKPUSH, {"obs_type": "pixels"}),
        ("CartPole-v1", {}),
        ("Reacher-v5", {}),
        ("LunarLander-v3", {}),
    ],
)
def test_a_plain_env_goes_through_the_same_observations(env, kwargs):
    found = experience(env, **kwargs)
    found.save_minari("tests/mine-v0")
    dataset = minari.load_dataset("tests/mine-v0")
    require_replays(dataset, dataset.recover_environment())
    require_replays(dataset, gym.make(env, **kwargs))
    is_plan = found.transitions()["is_plan"]
    assert sum(episode.infos["is_plan"].sum() for episode in dataset) == is_plan.sum() > 0
    assert sum(len(episode) for episode in dataset if not episode.infos["is_plan"].any()) == (~is_plan).sum()


def test_a_data_set_is_never_replaced_and_a_file_needs_its_env(tmp_path):
    experience(BLOCKPUSH).save(tmp_path / "data.npz")
    loaded = wp.Experience.load(tmp_path / "data.npz")
    with pytest.raises(wp.WamprobeError, match="give save_minari the env"):
        loaded.save_minari("mine-v0")
    require_replays(loaded.save_minari("mine-v0", BLOCKPUSH), gym.make(BLOCKPUSH))
    for name, message in (("mine-v0", "already"), ("mine", "a Minari id"), ("../mine-v0", "a Minari id")):
        with pytest.raises(wp.WamprobeError, match=message):
            loaded.save_minari(name, gym.make(BLOCKPUSH))
    with pytest.raises(wp.WamprobeError, match="observations or actions differ"):
        loaded.save_minari("other-v0", "Pendulum-v1")
    assert len(minari.load_dataset("mine-v0")) > 5


def test_the_command(command):
    model = f"{ROOT}/examples/minimal_adapter.py:MyModel"
    assert command(f"experience --benchmark pointmass --model {model} --budget 80 --minari point/mine-v0")[0] == 0
    require_replays(minari.load_dataset("point/mine-v0"), gym.make("wamprobe/PointMass-v0"))
