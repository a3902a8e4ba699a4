"""A released MuZero under our search and under its own: their choices, returns and speed. Rewrites docs/validity.md.

Usage: muzero_exam.py FOLDER, where FOLDER is a copy of michaelnny/muzero. It takes about a quarter of an hour.
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from pages import rewrite_table
from scipy.stats import t

import wamprobe_gym as wp
from wamprobe_gym.planners import MCTS

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from released_muzero import CHECKPOINTS, STACK, adapted, loaded

EPISODES, THEIR_EPISODES, STATES, TIMED_STEPS = 16, 4, 400, 40


class TheirSearch:
    def __init__(self, net):
        from muzero.config import make_classic_config
        from muzero.mcts import uct_search

        self.count = net.num_actions
        self.search = lambda stack: uct_search(stack, net, "cpu", make_classic_config(), 0.0, None, 1, 1, True)[0]

    def __call__(self, observations, actions):
        """Of a whole episode so far, in which the first observation follows the action 0."""
        rows = np.c_[observations, (np.r_[0, actions] + 1) / self.count].astype(np.float32)
        return self.search(rows[(len(rows) - 1 - np.arange(STACK)).clip(0)])

    def episode(self, env_id, seed, steps=None):
        env = gym.make(env_id)
        observations, actions, total, is_over = [env.reset(seed=seed)[0]], [], 0.0, False
        while not is_over and len(actions) != steps:
            actions.append(self(observations, actions))
            observation, reward, *ends, _ = env.step(actions[-1])
            observations, total, is_over = [*observations, observation], total + reward, any(ends)
        return total


def agreement(theirs, result, count):
    """On states drawn evenly from our episodes."""
    table, alike = result.trajectories, []
    episodes = [own for _, own in table.groupby("context_id")]
    places = [(own, step) for own in episodes for step in range(len(own) - 1)]
    for place in np.random.default_rng(0).choice(len(places), count, replace=False):
        own, step = places[place]
        states, actions = own.filter(like="obs").to_numpy(), own.filter(like="action").to_numpy()[1:, 0]
        alike.append(theirs(states[: step + 1], actions[:step]) == actions[step])
    return f"{np.mean(alike):.1%}"


def stated(returns):
    half = t.ppf(0.975, len(returns) - 1) * np.std(returns, ddof=1) / len(returns) ** 0.5
    return f"{np.mean(returns):.0f} ± {half:.0f}"


def seconds_of(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def measured(folder, env_id):
    net = loaded(folder, env_id)
    theirs, model = TheirSearch(net), adapted(net)

    def played(planner, **more):
        return wp.evaluate_closed_loop(model, env_id, planner, EPISODES, controls=(), keep_trajectories=True, **more)

    alike = played(MCTS(keeps_root_prior=True))
    ours = seconds_of(lambda: played(MCTS(), steps=TIMED_STEPS))
    peer = seconds_of(lambda: [theirs.episode(env_id, seed, TIMED_STEPS) for seed in range(EPISODES)])
    return [
        agreement(theirs, alike, STATES),
        stated(alike.per_context.closed_loop_return),
        stated([theirs.episode(env_id, seed) for seed in range(THEIR_EPISODES)]),
        f"{peer / ours:.1f}",
    ]


if __name__ == "__main__":
    titles = [
        f"States of {STATES} in which the two choose alike",
        f"Return under `MCTS`, {EPISODES} episodes",
        f"Return under its own search, {THEIR_EPISODES} episodes",
        f"Times as fast as its own search, over {EPISODES} episodes",
    ]
    columns = [measured(sys.argv[1], env_id) for env_id in CHECKPOINTS]
    rewrite_table("muzero", ["", *CHECKPOINTS], zip(titles, *columns, strict=True))
