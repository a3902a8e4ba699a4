"""The navigation task's `TaskSpec`, with its suites."""

from functools import partial

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.suite import Suite, SuiteRequest
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.navigation.layout import FORWARD, LEFT, RIGHT, TURN, ahead, layout_of, random_poses
from wamprobe_gym.envs.navigation.proposals import CHUNK, from_rest
from wamprobe_gym.envs.navigation.routes import REACHED, distance, fewest_actions, for_each_goal

PHASES = ("facing a wall", "goal in this room", "goal in another room")
_PRELUDE, _TRIED_POSES, _WANDERERS = 3, 512, 3


def score(states: Array, goal: Array) -> Array:
    return -distance(states, goal)


def success(states: Array, goal: Array) -> Array:
    return distance(states, goal) <= REACHED


def guidance(states: Array, goal: Array) -> Array:
    """A turn changes no distance, but it does change that of the point ahead."""
    return -distance(ahead(states, 0.3), goal)


def solved(states: Array, goal: Array) -> Array:
    return np.broadcast_to(goal[..., :3], states.shape)


def candidates(horizon: int) -> Array:
    """Straight on; and to either side, some turns and then straight on."""
    turns = sorted({min(count, horizon) for count in (1, 2, 3, horizon)})
    turning = [np.where(np.arange(horizon) < count, side, FORWARD) for count in turns for side in (LEFT, RIGHT)]
    return np.array([np.full(horizon, FORWARD), *turning])


def _phases(poses: Array, goal: Array) -> Array:
    layout = layout_of(int(goal[3]))
    return np.where(layout.has_room_ahead(poses, 3), 1 + (layout.room_of(poses) != layout.room_of(goal)), 0)


def _phase_names(states: Array, goal: Array) -> Array:
    return np.asarray(np.array(PHASES)[for_each_goal(_phases, states, goal).astype(int)])


def _pose_in(phase: int, goal: Array, uniform: Array) -> Array:
    poses = random_poses(uniform)
    is_fair = layout_of(int(goal[3])).is_free(poses[:, :2]) & (distance(poses, goal) > 2 * REACHED)
    return np.asarray(poses[(2 * is_fair + (_phases(poses, goal) == phase)).argmax()])


def _contexts(phases: int, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
    """The candidates don't depend on the situation, so they can't give the best away."""
    keys = seeding.derive(request.indices, "navigation", request.seed)
    seeds, draws = seeding.seeds(keys, 1)[:, 0], seeding.uniform(seeding.derive(keys, "pose"), _TRIED_POSES, 3)
    goals = simulator.reset(seeds, 1).goal
    poses = np.array(list(map(_pose_in, request.indices % phases, goals, draws)))
    # It turns into each pose, so that its history holds real steps.
    sides = np.where(seeding.uniform(seeding.derive(keys, "side")) < 0.5, LEFT, RIGHT)
    poses[:, 2] -= _PRELUDE * np.where(sides == LEFT, TURN, -TURN)
    starts = simulator.reset(seeds, request.history, {"state": poses, "goal": goals})
    for _ in range(_PRELUDE):
        starts = simulator.advance(starts, sides).starts
    fixed = candidates(request.horizon)
    wanders = seeding.uniform(seeding.derive(keys, "wander"), _WANDERERS, request.horizon).reshape(-1, request.horizon)
    actions = np.concatenate(
        [np.repeat(fixed[None], len(keys), axis=0), from_rest(wanders).reshape(len(keys), _WANDERERS, -1)], axis=1
    )
    return ForkPoints(starts, actions, _phase_names(starts.state, starts.goal), request.indices)


TASK = TaskSpec(
    ("x", "y", "heading"),
    groups={"position": (0, 1), "heading": (2,)},
    angles=(2,),
    tolerance={"position": REACHED},
    horizon=CHUNK,
    candidates=candidates,
    score=score,
    success=success,
    guidance=guidance,
    solved=solved,
    fewest_steps=fewest_actions,
    instruction="go to where the goal image was taken",
    suites={
        name: Suite(partial(_contexts, count), latest_start=_PRELUDE, phases=PHASES[:count], phase_of=_phase_names)
        for name, count in (("challenge", len(PHASES)), ("walls", 1))
    },
)
