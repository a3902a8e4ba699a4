"""Each of Meta-World's 50 tasks against its own `info`, and our success against its own evaluation."""

import gymnasium as gym
import numpy as np
import pytest
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.evaluation import evaluation
from metaworld.policies import ENV_POLICY_MAP
from support import Policy

import wamprobe_gym as wp
from wamprobe_gym.simulation.description import StateReader

pytestmark = pytest.mark.filterwarnings("ignore:Constant.s. may be too high")
UNSCORED = {"assembly", "disassemble", "basketball", "faucet-open", "peg-insert-side", "stick-pull", "stick-push"}


def one_layout(name, seed=0):
    return gym.make("Meta-World/goal_observable", env_name=name, seed=seed, disable_env_checker=True)


def scripted(name, observations):
    return np.array([ENV_POLICY_MAP[name]().get_action(each.copy()).clip(-1, 1) for each in observations], np.float32)


@pytest.mark.parametrize("name", ENV_POLICY_MAP)
def test_a_score_passes_the_tolerance_just_where_the_env_reports_success(name):
    env = one_layout(name)
    reader, seen = StateReader(env), env.reset()[0]
    assert (reader.task.score is None) == (name.removesuffix("-v3") in UNSCORED)
    within, told = list(reader.task.tolerance.values())[-1], []
    while reader.task.score and len(told) < 250 and sum(told) < 5:
        seen, *_, info = env.step(scripted(name, [seen])[0])
        distance = -reader.task.score(reader.state(seen), reader.goal(seen))
        assert abs(distance - within) < 0.004 or (distance < within) == info["success"]
        told.append(info["success"])


class Expert:
    def __init__(self, name):
        self.name = name

    def eval_action(self, observations):
        return scripted(self.name, observations)

    def reset(self, env_mask):
        pass


def test_the_experts_get_the_success_of_metaworlds_own_evaluation():
    """Within 60 steps, so that some fail. Several leave the goal again, and would fail if judged at the end."""
    from metaworld.wrappers import AutoTerminateOnSuccessWrapper

    found = {}
    for name in ("door-open-v3", "reach-v3", "push-v3", "drawer-close-v3", "peg-insert-side-v3", "soccer-v3"):
        for seed in range(2):

            def made(name=name, seed=seed):
                return gym.wrappers.TimeLimit(one_layout(name, seed), 130 if "door" in name else 60)

            envs = gym.vector.SyncVectorEnv(
                [lambda: gym.wrappers.RecordEpisodeStatistics(AutoTerminateOnSuccessWrapper(made()))],
                autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
            )
            envs.envs[0].unwrapped.task_name = ALL_V3_ENVIRONMENTS[name].__name__
            expert = Policy(lambda context, seeds, name=name: scripted(name, context.observation)[:, None])
            ours = wp.evaluate_closed_loop(expert, made(), episodes=1, controls=[]).table.closed_loop_success.item()
            found[name, seed] = ours, evaluation(Expert(name), envs, 1)[0]
    assert [ours for ours, _ in found.values()] == [theirs for _, theirs in found.values()]
    assert {ours for ours, _ in found.values()} == {0, 1}
