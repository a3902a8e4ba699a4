"""An env is judged by its own rules, also under wrappers, and nothing that it observes is dropped in silence."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from support import Policy, Walk, findings

import wamprobe_gym as wp
from wamprobe_gym.wrappers import CounterfactualWrapper


def to_unit_range(env):
    return wrappers.RescaleAction(env, np.float32(0), np.float32(1))


class Normalising(gym.Wrapper):
    """In its own `step`, as Dreamer's does."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = Box(10, 20, (1,), np.float32)

    def step(self, action):
        return self.env.step((action - 12) / 4)


@pytest.mark.parametrize(
    ("wrap", "noop"),
    [
        (to_unit_range, [0.5]),
        (lambda env: wrappers.ClipAction(to_unit_range(env)), [0.5]),
        (Normalising, [12]),
        (lambda env: wrappers.TransformAction(env, lambda action: action + 0.5, None), [-0.5]),
        (lambda env: wrappers.TransformAction(env, lambda action: action**3, None), [0]),
        (lambda env: wrappers.TransformAction(env, lambda choice: np.float32([choice - 2]), Discrete(4)), 2),
        (lambda env: wrappers.TransformAction(env, lambda action: action + 1, Box(0, 1, (1,))), None),
        (lambda env: wrappers.StickyAction(env, 0.5), [0]),
    ],
)
def test_the_no_op_is_the_action_that_arrives_as_it(wrap, noop):
    found = CounterfactualWrapper(wrap(gym.make("Pendulum-v1")))._task.noop
    assert (found if found is None else found.tolist()) == noop


class Servo(Walk):
    """Its action is the place to go to."""

    def step(self, action):
        self.x += 0.5 * (float(action[0]) - self.x)
        return np.array([self.x]), 0.0, False, False, {}


def test_where_actions_are_positions_the_no_op_stays_put():
    result = wp.evaluate_closed_loop([], Servo(), episodes=9, steps=5, controls=["no-op"], keep_trajectories=True)
    paths = result.trajectories.groupby("context_id").obs_0
    assert (paths.agg(np.ptp)[paths.first().abs() < 1] == 0).all()


class Placing(gym.Env):
    """A hand that goes toward the place that it is given, with an angle that turns by itself."""

    observation_space = Box(np.array([0, 0, -np.pi]), np.array([100, 50, np.pi]), dtype=np.float64)
    action_space = Box(np.zeros(2), np.array([100.0, 50]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pose, self.target = self.np_random.uniform([0, 0, -3], [100, 50, 3]), np.array([80.0, 10])
        return self.pose.copy(), {}

    def step(self, action):
        self.pose[:2] += 0.5 * (action - self.pose[:2])
        self.pose[2] = (self.pose[2] + 1 + np.pi) % (2 * np.pi) - np.pi
        return self.pose.copy(), 0.0, False, False, {}


def distance(states, goal):
    return np.linalg.norm(states[..., :2] - goal, axis=-1)


def trained(env):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.mean, env.obs_rms.var = np.array([50.0, 20, 0]), np.array([100.0, 25, 4])
    return env


@pytest.fixture(autouse=True, scope="module")
def _family():
    task = wp.TaskSpec(
        ["x", "y", "angle"],
        groups={"effector": [0, 1], "turn": [2]},
        angles=[2],
        holding=[0, 1],
        tolerance={"effector": 2.0},
        score=lambda states, goal: -distance(states, goal),
        success=lambda states, goal: distance(states, goal) < 2,
    )
    wp.register_family(Placing, task=task, state=lambda env: env.pose, goal=lambda env: env.target)


RESCALINGS = {
    "normaliser": trained,
    "clipped normaliser": lambda env: wrappers.TransformObservation(trained(env), lambda seen: seen.clip(-2, 2), None),
    "range": lambda env: wrappers.RescaleObservation(env, -np.ones(3), np.ones(3)),
    "function": lambda env: wrappers.TransformObservation(env, lambda seen: seen / 256 - 1, None),
}


@pytest.mark.parametrize("name", RESCALINGS)
def test_rescaled_states_and_actions_keep_the_groups_the_score_and_the_no_op(name):
    def make():
        return wrappers.RescaleAction(RESCALINGS[name](Placing()), -np.ones(2), np.ones(2))

    plain, log = wp.record(Placing(), contexts=12), wp.record(make(), contexts=12)
    assert log.task.groups == plain.task.groups
    assert np.abs(log.context.state).max() < 7
    assert log.returns == pytest.approx(plain.returns, abs=1e-3)
    heading = Policy(lambda context, seeds: np.tile([0.6, -0.6], (len(context), 1, 1)))
    loop = wp.evaluate_closed_loop(heading, make(), episodes=3, steps=9, controls=["no-op"], keep_trajectories=True)
    assert loop.table.closed_loop_success.tolist() == [1, 0]
    assert loop.trajectories.query("model_id == 'no-op'").groupby("context_id").x.agg(np.ptp).max() < 1e-5


def test_a_rescaled_angle_still_wraps_and_goals_keep_their_tolerance(tmp_path):
    def unwrapped(states, actions):
        own = states * [10, 5, 2] + [50, 20, 0]
        return (np.c_[(own[:, :2] + actions) / 2, own[:, 2] + 1] - [50, 20, 0]) / [10, 5, 2]

    goals = wp.Goals.collect(trained(Placing()), pairs=10, ahead=5)
    wp.record(trained(Placing()), goals).save(tmp_path)
    log = wp.BranchLog.load(tmp_path)
    result = wp.evaluate(wp.from_step(unwrapped, "exact"), log)
    assert result.table.state_fde.item() < 1e-5
    assert findings(result, "exact") == set()
    near = log.context.goal + np.array([[[0.19, 0, 0]], [[0, 0.39, 0]], [[0.21, 0, 0]], [[0, 0.41, 0]]])
    assert log.task.success(near, log.context.goal).all(axis=1).tolist() == [True, True, False, False]


def test_forks_under_a_normaliser_that_still_learns_keep_the_groups_and_have_no_score():
    env = CounterfactualWrapper(trained(Placing()))
    env.reset(seed=0)
    env.fork(np.zeros((2, 1, 2)))
    assert (list(env.log.task.groups), env.log.task.score) == (["effector", "turn"], None)


class Reporting(Walk):
    def step(self, action):
        return *super().step(action)[:4], {"success": self.t >= 2}


class Silent(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {}


def test_success_is_read_beneath_a_wrapper_that_drops_the_info():
    result = wp.evaluate_closed_loop([], Silent(Reporting()), episodes=2, steps=3, controls=["random"])
    assert result.table.closed_loop_success.item() == 1


class Ending(Walk):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def step(self, action):
        return *super().step(action)[:3], self.t >= self.limit(self.np_random_seed), {}


@pytest.mark.parametrize("limit", [lambda seed: 17, lambda seed: 5 + seed % 30])
def test_an_env_that_ends_its_own_episodes_needs_no_steps(limit):
    steps = wp.evaluate_closed_loop(
        [], Ending(limit), episodes=5, controls=["random"], keep_trajectories=True
    ).trajectories
    assert steps.groupby("seed").step.max().to_dict() == {seed: limit(seed) for seed in steps.seed}


def test_an_episode_is_never_cut_short_in_silence():
    for env in (Walk(), Ending(lambda seed: 17 if seed < 3 else 18)):
        with pytest.raises(wp.WamprobeError, match="give the number of steps"):
            wp.evaluate_closed_loop([], env, episodes=2, controls=["random"])


class Board(gym.Env):
    action_space = Discrete(2)

    def __init__(self, side, highest, with_heading=True):
        self.cells = Box(0, highest, (side, side, 3), np.uint8)
        self.with_heading = with_heading
        self.observation_space = (
            Dict(cells=self.cells, heading=Discrete(4), mission=gym.spaces.Text(9)) if with_heading else self.cells
        )

    def look(self):
        cells = np.zeros(self.cells.shape, np.uint8)
        cells[3, self.column, 0] = 10
        return {"cells": cells, "heading": 0, "mission": f"go{self.np_random_seed % 3}"} if self.with_heading else cells

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = 3
        return self.look(), {}

    def step(self, action):
        self.column = (self.column + 2 * action - 1) % 7
        return self.look(), 0.0, False, False, {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("board", [(7, 10), (7, 255), (20, 10), (64, 255, False)])
def test_a_move_on_a_board_or_in_a_lone_picture_shows_in_the_state(board):
    env = CounterfactualWrapper(Board(*board))
    env.reset(seed=0)
    left, right = env.fork([[0], [1]]).states
    assert (left != right).any()


def test_a_picture_beside_numbers_is_named_when_it_is_left_out():
    with pytest.warns(UserWarning, match="'cells' is a picture"):
        CounterfactualWrapper(Board(64, 255))


def test_each_episodes_mission_is_its_instruction(tmp_path):
    wp.record(Board(7, 10), contexts=9).save(tmp_path)
    context = wp.BranchLog.load(tmp_path).context
    assert context.instruction.tolist() == context.observation["mission"].tolist()
    assert len(set(context.instruction)) > 1


class Telling(gym.Wrapper):
    """`tell(seed, steps)` is its info. It truncates at step 12, whatever the layers beneath say."""

    def __init__(self, tell):
        super().__init__(wrappers.TimeLimit(Walk(), 5))
        self.tell = tell

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return self.env.step(action)[0], self.seed % 2, False, self.steps == 12, self.tell(self.seed, self.steps)


@pytest.mark.parametrize(
    "tell",
    [
        lambda seed, steps: {"is_success": True} if seed % 2 and steps == 12 else {},
        lambda seed, steps: {"success": np.array([seed % 2]) if steps == 12 else None},
        lambda seed, steps: {"success": 1.0 if seed % 2 else 0.3},
    ],
)
def test_success_is_read_in_each_usual_form_at_the_end_that_the_outermost_wrapper_gives(tell):
    played = wp.evaluate_closed_loop([], Telling(tell), episodes=10, controls=["random"]).per_context
    assert set(played.closed_loop_return) == {0, 12}
    assert played.closed_loop_success.tolist() == (played.closed_loop_return / 12).tolist()


def test_a_success_that_is_no_flag_is_refused():
    with pytest.raises(wp.WamprobeError, match="one flag is needed"):
        wp.evaluate_closed_loop([], Telling(lambda *_: {"success": {"lift": True}}), controls=["random"])


class Waypoints(gym.Env):
    action_space = Box(-1, 1, (1,))
    observation_space = Dict(desired_goal=Box(0, 99, (1,), float))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"desired_goal": np.zeros(1)}, {}

    def step(self, action):
        self.steps += 1
        return {"desired_goal": np.array([self.steps // 4], dtype=float)}, 0.0, False, False, {}


def test_a_goal_that_moves_is_followed():
    context = wp.record(wrappers.TimeLimit(Waypoints(), 30), contexts=6).context
    assert context.goal[:, 0].tolist() == (context.elapsed // 4).tolist()
    assert context.goal.any()


def test_an_observation_of_varying_size_is_refused_by_name():
    env = Waypoints()
    env.observation_space = Dict(queue=gym.spaces.Sequence(Discrete(3)), x=Box(0, 1))
    with pytest.raises(wp.WamprobeError, match="'queue' is a Sequence"):
        wp.record(env)
