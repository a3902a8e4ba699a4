"""Every action reaches the env in its own type, and keeps to its mask."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim, flatten
from support import Policy, findings, sampled

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, MPPI, FixedCandidates, PolicyProposals, RandomShooting
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper


class OneHot(Box):
    def __init__(self):
        super().__init__(0, 1, (3,), np.float32)

    def sample(self, mask=None, probability=None):
        return np.eye(3, dtype=np.float32)[self.np_random.integers(3)]

    def contains(self, action):
        return super().contains(action) and sorted(action) == [0, 0, 1]


ARM = Box(-1, 1, (2,), np.float32)
SPACES = {
    "float32": ARM,
    "float16": Box(-1, 1, (2,), np.float16),
    "integers": Box(-2, 3, (2,), np.int32),
    "scalar": Box(-1, 1, (), np.float32),
    "matrix": Box(-1, 1, (2, 3), np.float32),
    "one-hot": OneHot(),
    "MultiBinary": MultiBinary(3),
    "MultiBinary matrix": MultiBinary([2, 2]),
    "Dict": Dict(arm=ARM, grip=Discrete(3, start=-1)),
    "Tuple": Tuple([ARM, MultiBinary(2), Dict(gears=MultiDiscrete([2, 3]))]),
}
PLANNERS = [CEM(samples=48, horizon=2), MPPI(samples=48, horizon=2), RandomShooting(horizon=2), FixedCandidates()]


class Adder(gym.Env):
    """It is paid for the last number of its flattened action."""

    def __init__(self, space):
        self.action_space, self.observation_space = space, Box(-1e4, 1e4, (flatdim(space),), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.total.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.total = self.total + (flat := flatten(self.action_space, action))
        return self.total.copy(), float(flat[-1]), False, False, {}


ADDING = wp.from_step(
    lambda states, actions: (states + actions, actions[:, -1]), "adding", outputs=("states", "rewards")
)


def made(name):
    return gym.wrappers.TimeLimit(Adder(SPACES[name]), 4)


@pytest.mark.parametrize("name", SPACES)
def test_a_stored_log_holds_the_flattened_actions_that_were_taken(name, tmp_path):
    wp.record(made(name), contexts=12, horizon=2).save(tmp_path)
    log = wp.BranchLog.load(tmp_path)
    assert log.states == pytest.approx(log.context.state[:, None, None] + log.actions.cumsum(axis=2), abs=2e-3)
    assert len(np.unique(log.actions[..., -1])) > 1


@pytest.mark.parametrize("name", SPACES)
def test_a_fork_takes_the_envs_own_actions_and_equals_its_steps(name):
    env, twin = CounterfactualWrapper(made(name), fork_every=2), made(name)
    actions = sampled(env, 3)
    env.reset(seed=0)
    twin.reset(seed=0)
    expected = [twin.step(action)[0].tolist() for action in actions]
    assert env.fork([actions[::-1], actions]).states[1].tolist() == expected
    assert [env.step(action)[0].tolist() for action in actions] == expected


@pytest.mark.parametrize("planner", PLANNERS, ids=lambda planner: type(planner).__name__)
@pytest.mark.parametrize("name", SPACES)
def test_every_planner_finds_the_best_action(name, planner):
    best = 4 * gym.spaces.flatten_space(SPACES[name]).high[-1]
    result = wp.evaluate_closed_loop(ADDING, made(name), planner, 2, controls=[])
    assert result.table.closed_loop_return["adding"] >= 0.8 * best


@pytest.mark.parametrize("name", ["integers", "one-hot", "MultiBinary", "Tuple"])
def test_a_diagnosis_with_its_controls_and_baselines(name):
    backwards = wp.from_step(lambda s, a: (s - a, -a[:, -1]), "backwards", outputs=("states", "rewards"))
    result = wp.diagnose([ADDING, backwards], made(name), CEM(samples=12, horizon=1, iterations=2), 6, contexts=10)
    assert findings(result, "adding") == set()
    assert result.verdicts.correct["backwards"] == "fails"
    log = wp.record(made(name), contexts=10, horizon=2)
    assert wp.evaluate(wp.baselines(log), log).verdicts.correct["wrong-direction"] == "fails"


def test_policies_wrappers_goals_and_imagined_envs_speak_in_dicts():
    action = {"arm": np.float32([0.5, 0]), "grip": 1}
    policy = Policy(
        lambda context, seeds: {
            name: np.full((len(context), 2, *np.shape(part)), part) for name, part in action.items()
        }
    )
    loop = wp.evaluate_closed_loop(
        [policy, ADDING], made("Dict"), PolicyProposals(policy, horizon=2), 2, keep_trajectories=True
    )
    assert loop.table.closed_loop_return[["policy", "adding"]].tolist() == [4, 4]
    loop.replay("policy", loop.per_context.context_id[0], made("Dict"))
    goals = wp.Goals.collect(made("Dict"), episodes=[{"seed": 0, "actions": [action] * 4}], pairs=1, ahead=2)
    context = wp.record(made("Dict"), goals).context
    assert context.goal - context.state == pytest.approx(np.array([[1, 0, 0, 0, 2]]))
    assert len(wp.record(made("Dict"), policy=lambda observation: action, contexts=2)) == 2
    env = ClosedLoopWrapper(made("Dict"), ADDING, FixedCandidates([[{**action, "grip": 0}], [action]]))
    env.reset(seed=0)
    assert env.cycle()[1] == 1
    dream = wp.imagine(made("Dict"), ADDING)
    start = dream.reset(seed=0)[0]
    assert dream.action_space == SPACES["Dict"]
    assert dream.step(action)[0] - start == pytest.approx([0.5, 0, 0, 0, 1])


def test_actions_that_the_env_cannot_take_are_refused():
    for name, actions, cause in (
        ("one-hot", [[[0.5, 0.5, 0]]], "one-hot"),
        ("integers", [[[0.5, 1]]], "whole numbers"),
        ("Dict", [[{"arm": [0, 0]}]], "grip"),
    ):
        env = CounterfactualWrapper(made(name))
        env.reset(seed=0)
        with pytest.raises(wp.WamprobeError, match=cause):
            env.fork(actions)
    env = Adder(ARM)
    env.action_space = gym.spaces.Text(3)
    with pytest.raises(wp.WamprobeError, match="no fixed set of numbers"):
        wp.record(env)


class Squares(gym.Env):
    """Each of nine squares can be taken once, and pays its number."""

    action_space = Discrete(9)

    def __init__(self, told_by="info"):
        self.told_by, board = told_by, MultiBinary(9)
        self.observation_space = Dict(action_mask=board) if told_by == "observation" else board
        if told_by == "method":
            self.action_masks = lambda: self.free

    def shown(self):
        info = {"action_mask": self.free.copy()}
        return info if self.told_by == "observation" else self.free.copy(), info if self.told_by == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.free = np.ones(9, np.int8)
        self.free[self.np_random.integers(4)] = 0
        return self.shown()

    def step(self, action):
        if not self.free[action]:
            raise ValueError(f"square {action} is taken")
        self.free[action] = 0
        return self.shown()[0], float(action), not self.free.any(), False, self.shown()[1]


def taking(states, actions):
    is_free = states[np.arange(len(states)), actions]
    return states * (np.arange(9) != actions[:, None]), actions * is_free


TAKING = wp.from_step(taking, "taking", outputs=("states", "rewards"))


@pytest.mark.parametrize("told_by", ["info", "observation", "method"])
def test_a_log_keeps_to_the_mask(told_by, tmp_path):
    log = wp.record(Squares(told_by), contexts=12, horizon=2)
    assert np.take_along_axis(log.context.state, log.actions[..., 0], axis=1).all()
    result = wp.evaluate([TAKING, *wp.baselines(log)], log)
    assert result.table.state_fde[["taking", "oracle-simulator"]].tolist() == [0, 0]
    log.save(tmp_path)
    assert np.array_equal(wp.BranchLog.load(tmp_path).context.action_mask, log.context.state)


@pytest.mark.parametrize("planner", PLANNERS, ids=lambda planner: type(planner).__name__)
def test_every_planner_and_control_keeps_to_the_mask(planner):
    result = wp.evaluate_closed_loop(TAKING, Squares(), planner, 2, steps=4)
    assert result.table.closed_loop_return["taking"] == 8 + 7 + 6 + 5


def test_random_moves_are_even_among_the_legal_ones_and_episodes_run_to_their_own_end():
    result = wp.evaluate_closed_loop([], Squares(), episodes=200, controls=["random"], keep_trajectories=True)
    steps = result.trajectories
    assert steps.groupby("context_id").step.max().unique().tolist() == [8]
    counts = steps[steps.step == 5].action_0.value_counts()
    assert counts[[4, 5, 6, 7, 8]].between(12, 40).all()


def test_the_users_own_illegal_move_is_never_replaced():
    obeying = Policy(lambda context, seeds: context.action_mask.argmax(axis=1)[:, None])
    assert wp.evaluate_closed_loop(obeying, Squares(), episodes=2, controls=[]).table.closed_loop_return.item() >= 33
    with pytest.raises(wp.WamprobeError, match="not legal by the env's action_mask"):
        wp.evaluate_closed_loop(
            Policy(lambda context, seeds: np.full((len(context), 1), 8)), Squares(), episodes=1, controls=[]
        )
    env = CounterfactualWrapper(gym.make(next(name for name in gym.registry if name.startswith("Taxi"))))
    assert env.reset(seed=0)[1]["action_mask"][5] == 0
    assert env.fork([[5], [0]]).rewards[0].tolist() == [-10]
    assert wp.evaluate(wp.baselines(env.log)[0], env.log).table.optimism.fillna(0).item() == 0


class Rotor(gym.Env):
    """Chaotic, so that the precision of an action shows."""

    observation_space, action_space = Box(-1e3, 1e3, (2,), np.float64), Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform(-1, 1, 2).tolist()
        return np.array([self.angle, self.speed]), {}

    def step(self, action):
        self.speed += 1.5 * np.sin(self.angle).item() + float(0.3 * action[0])
        self.angle += self.speed
        return np.array([self.angle, self.speed]), 0.0, False, False, {}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_recorded_episodes_are_played_in_the_precision_that_they_had(dtype, tmp_path):
    env, episodes = Rotor(), []
    for seed, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (8, 60, 1)).astype(dtype)):
        seen = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
        episodes.append({"seed": seed, "actions": actions, "observations": np.array(seen)})
    goals = wp.Goals.collect(Rotor(), episodes=episodes, pairs=12, ahead=5, tolerance={"state": 0.05})
    assert goals.dropped["not reproduced"] == 0
    goals.save(tmp_path / "goals.json")
    assert len(wp.record(Rotor(), tmp_path / "goals.json")) == 12
