"""Drawing pairs from episodes, and dropping those that would inflate success."""

import warnings
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import has_noop, resting_actions
from wamprobe_gym.core.arrays import Array, leaves, length
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge, named_fields, position_groups
from wamprobe_gym.harness.goals.sources import Source
from wamprobe_gym.harness.goals.suite import is_near, played_again, reaching_states
from wamprobe_gym.harness.workers import reporter
from wamprobe_gym.logs.goal_pairs import NO_OP, GoalEpisode, GoalPair, GoalPairs
from wamprobe_gym.simulation.description import IMAGE_BANDS

SOLVED, _, SHORT, ELSEWHERE = REASONS = ("already solved", NO_OP, "too short", "not reproduced")
STEPS_PER_STEP_AHEAD = 2  # an episode has this many times the steps that its goal lies ahead
_DRAWS_PER_PAIR, _FEWEST_DRAWS = 20, 200
_DRAWS_FOR_TOLERANCE, _SHARE_OF_MOTION = 32, 0.25
# Of 255, on average. Data sets often hold images as JPEG.
_IMAGE_NOISE = 4.0


class _Drawn(NamedTuple):
    source: Source
    step: int
    start: StateBatch  # aiming at its goal


def _was_seen(now: StateBatch, recorded: Any, step: int) -> bool:
    ours = dict(leaves(now.observations))
    for place, theirs in leaves(recorded):
        if place not in ours or ours[place].dtype.kind not in "biuf":
            continue
        found, expected = ours[place][0, -1], np.asarray(theirs[step]) if step < len(theirs) else None
        if expected is None:
            continue
        if found.shape != expected.shape:
            raise WamprobeError(
                f"the recorded observations have the shape {list(expected.shape)}, and the env's {list(found.shape)}: "
                "give the env that they were recorded in, or leave them out"
            )
        is_image = found.dtype == np.uint8 and found.ndim > 1
        if not (
            np.abs(found - expected.astype(float)).mean() <= _IMAGE_NOISE if is_image else is_near(found, expected)
        ):
            return False
    return True


def without_test(simulator: Simulator) -> Simulator:
    """The task's test of success would be called with a whole state for a goal."""
    untested = copy(simulator)
    untested.task = replace(simulator.task, success=None)
    return untested


def reproduces(simulator: Simulator, source: Source) -> bool:
    if source.observations is None or simulator.vectorised:
        return True
    played = enumerate(played_again(without_test(simulator), source.episode, 1))
    return all(_was_seen(now, source.observations, step) for step, now in played)


def _warn_if_out_of_range(actions: Array, space: spaces.Box) -> None:
    if (share := np.mean((actions < space.low - 1e-6) | (actions > space.high + 1e-6))) > 0.1:
        warnings.warn(
            f"{share:.0%} of the numbers in the first episode's actions lie outside {space}: are they on its scale?",
            stacklevel=2,
        )


def _draws(simulator: Simulator, sources: Iterator[Source], ahead: int, seed: int) -> Iterator[_Drawn | str | None]:
    """For each episode in turn a pair, the reason why it has none, or None for a pair that was drawn before."""
    seen, space = set(), simulator.action_space
    for turn, source in enumerate(sources):
        if turn == 0 and isinstance(space, spaces.Box):
            _warn_if_out_of_range(np.array(source.episode.actions), space)
        if (room := len(source.episode.actions) - ahead) < 0:
            yield SHORT
            continue
        step = int(seeding.uniform(seeding.derive(np.array([turn]), "goal start", seed), 1)[0, 0] * (room + 1))
        step = step if source.step is None else source.step
        if (source.number, step) in seen:
            yield None
            continue
        seen.add((source.number, step))
        ends = list(islice(played_again(simulator, source.episode, 1), step, step + ahead + 1, ahead))
        if not all(
            _was_seen(now, source.observations, at) for now, at in zip(ends, (step, step + ahead), strict=False)
        ):
            yield ELSEWHERE
        else:
            yield _Drawn(source, step, ends[0].aiming_at(ends[1])) if len(ends) == 2 else SHORT


def _fitted_tolerance(task: TaskSpec, starts: list[StateBatch]) -> dict[str, float]:
    """For each group, a share of how far it typically goes when it moves."""
    tolerance, scale = {}, np.array((task.units and task.units.state_scale) or [1.0] * len(task.fields))
    for name in position_groups(task) or ["state"]:
        fields = list(named_fields(task, name))
        moved = np.array(
            [length(difference(task, each.goal, each.state)[0, fields] / scale[fields]) for each in starts]
        )
        if len(moved := moved[moved > task.resolution[name]]):
            tolerance[name] = float(f"{_SHARE_OF_MOTION * np.median(moved):.2g}")
    return tolerance


def _why_dropped(simulator: Simulator, task: TaskSpec, start: StateBatch, ahead: int) -> str | None:
    assert task.success is not None
    if judge(task.success, start.state, start.goal)[0]:
        return SOLVED
    if not has_noop(task):
        return None
    still = resting_actions(task, simulator.action_space, start.state)[:, None, None].repeat(
        STEPS_PER_STEP_AHEAD * ahead, axis=2
    )
    return NO_OP if judge(task.success, simulator.rollout(start, still).states, start.goal).any() else None


def _listed(kept: list[_Drawn], ahead: int) -> tuple[list[GoalEpisode], list[GoalPair]]:
    by_episode: dict[int, list[_Drawn]] = {}
    for each in kept:
        by_episode.setdefault(each.source.number, []).append(each)
    episodes, places = [], {number: place for place, number in enumerate(by_episode)}
    for own in by_episode.values():
        episode, end = own[0].source.episode, max(each.step for each in own) + ahead
        episodes.append(episode.model_copy(update={"actions": episode.actions[:end]}))
    pairs = [
        GoalPair(episode=places[source.number], step=step, start=start.state[0].tolist(), goal=start.goal[0].tolist())
        for source, step, start in kept
    ]
    return episodes, pairs


def collect(
    simulator: Simulator,
    sources: Iterator[Source],
    names: tuple[str, str],
    pairs: int,
    ahead: int,
    seed: int,
    tolerance: Mapping[str, float] | None,
) -> GoalPairs:
    """`simulator` has no success test of its own, and `names` are those of the env and of the sources."""
    if IMAGE_BANDS in simulator.task.groups:
        raise WamprobeError("goals need states to compare, and this env has only images: see register_family")
    draws: Iterator[_Drawn | str | None] = islice(
        _draws(simulator, sources, ahead, seed), max(_DRAWS_PER_PAIR * pairs, _FEWEST_DRAWS)
    )
    if not (tolerance := tolerance or simulator.task.tolerance):
        first = list(islice(draws, _DRAWS_FOR_TOLERANCE))
        tolerance = _fitted_tolerance(simulator.task, [each.start for each in first if isinstance(each, _Drawn)])
        # Where nothing moved, every pair is solved under any tolerance.
        tolerance, draws = tolerance or {"state": simulator.task.resolution["state"] or 1e-9}, chain(first, draws)
    task, dropped, kept, report = reaching_states(simulator.task, tolerance), dict.fromkeys(REASONS, 0), [], reporter()
    if not has_noop(task):
        del dropped[NO_OP]
    for drawn in filter(None, draws):
        if reason := drawn if isinstance(drawn, str) else _why_dropped(simulator, task, drawn.start, ahead):
            dropped[reason] += 1
        elif isinstance(drawn, _Drawn):
            kept.append(drawn._replace(source=drawn.source._replace(observations=None)))
            report(len(kept), pairs)
        if len(kept) == pairs:
            episodes, listed = _listed(kept, ahead)
            found = {
                "ahead": ahead,
                "tolerance": task.tolerance,
                "dropped": dropped,
                "episodes": episodes,
                "pairs": listed,
            }
            return GoalPairs.model_validate({"env": names[0], "source": names[1], **found})
    counts = ", ".join(f"{number} {reason}" for reason, number in dropped.items() if number) or "none"
    advice = "give Goals.collect other episodes, or another number of pairs, steps ahead or tolerance"
    if dropped[ELSEWHERE] > len(kept):
        advice = "check their seeds and options, and that their observations begin with that of the reset"
    raise WamprobeError(f"only {len(kept)} of {pairs} pairs were found in {names[1]} (dropped: {counts}): {advice}")
