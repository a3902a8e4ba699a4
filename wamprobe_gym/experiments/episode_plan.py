"""Settling where episodes start, how long they last, and whether they are forked."""

from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.core.defaults import Suggested, is_given
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.envs.families import UNKNOWN, family_of
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.goals.collection import STEPS_PER_STEP_AHEAD
from wamprobe_gym.harness.goals.goals import with_suite
from wamprobe_gym.harness.goals.suite import GOALS
from wamprobe_gym.harness.options import MAX_STEPS, Options
from wamprobe_gym.simulation.random_suite import all_suites
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.simulation.trials import longest_episode

_NOISE_PROBE_STEPS = 1000


def _runs_live(environment: EnvHandle) -> bool:
    """Whether forks are left out where no controller needs them. Elsewhere they measure optimism."""
    family = family_of(environment.env.unwrapped)
    return environment.simulator.replays or not (
        family is UNKNOWN or family.is_gymnasiums or environment.simulator.vectorised
    )


def planned_episodes(environment: EnvHandle, options: Options, *, needs_forks: bool) -> tuple[EnvHandle, EpisodePlan]:
    """With the env as those episodes need it."""
    environment, suite = with_suite(environment, options.suite, options.episodes, options.seed)
    task, chosen, steps = environment.simulator.task, None, options.steps if is_given(options.steps) else None
    if environment.goals is not None and steps is None:
        steps = STEPS_PER_STEP_AHEAD * environment.goals.ahead
    if suite is not None:
        require_choice("closed-loop suite", suite, {**all_suites(task), GOALS: None})
        chosen = all_suites(task)[suite]
    layout_horizon = options.horizon or (chosen and chosen.horizon) or task.horizon
    if steps is None:
        steps = layout_horizon if chosen and chosen.is_calibration else environment.simulator.time_limit
    if is_open_ended := steps is None and not family_of(environment.env.unwrapped).libraries:
        steps = (
            longest_episode(simulator) if isinstance(simulator := environment.simulator, SteppingSimulator) else None
        )
    # A study that suggests a length has it for an env which never ends, and stops a lingering episode there.
    if may_stop := isinstance(options.steps, Suggested) and (is_open_ended or steps is None):
        steps, is_open_ended = steps or int(options.steps or 0), False
    if steps is None:
        raise WamprobeError("the env has no time limit: give the number of steps")
    require_count("steps", steps, MAX_STEPS)
    forks = needs_forks or not _runs_live(environment)
    is_random = forks and environment.verify(min(steps, _NOISE_PROBE_STEPS))
    needs = dict(chosen.env_kwargs(max(layout_horizon, steps))) if chosen else {}
    # Episodes toward a goal state have their own budget, wherever in the env's episode they start.
    is_limited = environment.goals is None
    if is_limited and steps > (environment.simulator.time_limit or steps):
        needs["max_episode_steps"] = steps
    environment = environment.with_defaults(needs)
    if is_limited and steps > (limit := environment.simulator.time_limit or steps):
        raise WamprobeError(f"steps is {steps}, which is past the env's time limit of {limit}")
    return environment, EpisodePlan(
        suite,
        options.seed,
        steps,
        layout_horizon,
        is_random,
        options.stop_at_success,
        bool(options.keep_trajectories),
        forks,
        is_open_ended,
        may_stop,
        judges_between_decisions=options.judges_between_decisions,
    )
