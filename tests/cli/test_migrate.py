"""Env specs that 0.1.0 stored name classes that have moved."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec


@pytest.mark.parametrize("name", ["PointMass", "BlockPush", "GripperCatch", "OccludedObject"])
def test_a_stored_spec_makes_its_env_again(command, name):
    old = replace(
        gym.spec(f"wamprobe/{name}-v0"),
        entry_point=f"wamprobe_gym.envs.planar.env:{name}Env",
        vector_entry_point=f"wamprobe_gym.envs.planar.vector:{name}VectorEnv",
    )
    # Minari keeps a spec as text within its metadata.
    Path("metadata.json").write_text(json.dumps({"author": "Zoë", "env_spec": old.to_json()}))
    assert command("migrate metadata.json")[:2] == (0, "Updated metadata.json\n")
    stored = json.loads(Path("metadata.json").read_text())
    spec = EnvSpec.from_json(stored["env_spec"])
    assert gym.make(spec).reset(seed=0)[0].tolist() == gym.make(spec.id).reset(seed=0)[0].tolist()
    assert (gym.make_vec(spec, 2).num_envs, stored["author"]) == (2, "Zoë")
    assert command("migrate metadata.json")[1] == "metadata.json needs no change\n"
