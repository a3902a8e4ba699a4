"""The options that studies share. Signatures, flags, the reference and a run's record all come from here."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Self, cast

from gymnasium import spaces

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import as_list, require_choice, require_count
from wamprobe_gym.core.limits import MAX_CONTEXTS, MAX_HORIZON
from wamprobe_gym.core.model import DEFAULT_SAMPLES, Model, Policy, is_adapter
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.envs.navigation.proposals import Wanderer
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, require_resamples
from wamprobe_gym.harness.declaring import (
    Option,
    Topic,
    as_plain_data,
    count,
    function_of,
    name_of,
    one_of,
    option,
    true_or_false,
)
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.goals.goals import SuiteChoice
from wamprobe_gym.harness.goals.suite import GOALS
from wamprobe_gym.harness.model_caches import ModelCaches
from wamprobe_gym.harness.workers import checked_executor
from wamprobe_gym.models.checks import predicts_futures
from wamprobe_gym.models.distances import DISTANCES, NamedDistance
from wamprobe_gym.models.valuation import FrameDistance, FrameEncoder
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.planners.choosing import DistinctProposals
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.planners.protocol import Planner
from wamprobe_gym.planners.sampling import MAX_SAMPLES
from wamprobe_gym.records.run import RunRecord
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import Cache, open_cache
from wamprobe_gym.storage.errors import WamprobeError

MAX_EPISODES = MAX_STEPS = 100_000
CONTROLS = ("oracle", "no-op", "random", "best-fixed-action", "policy-alone")
PRESETS: dict[str, dict[str, Any]] = {
    "jepa": {
        "suite": GOALS,
        "planner": PlainCEM(),
        "execute_prefix": Suggested(25),
        "steps": 50,
        # With this planner, the oracle would simulate 450,000 steps for each episode.
        "controls": ("no-op", "random"),
    },
    "world-in-world": {
        "planner": DistinctProposals(Wanderer(), samples=3, horizon=5),
        "execute_prefix": 3,
        "steps": 20 * 3,
        "judges_between_decisions": True,
    },
}
_ACTIONS_OF_PRESET: dict[str, ActionSpace] = {"world-in-world": spaces.Discrete(3)}


def _controls(name: str, given: Any) -> list[str]:
    for each in (names := as_list(name, given)):
        require_choice("control", each, CONTROLS)
    return names


def _expert(name: str, given: Any) -> Any:
    if isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
        return float(given)
    if not (is_adapter(given) or callable(given)):
        raise WamprobeError(f"{name} must be a policy, or the mean return of one, not {given!r:.60}")
    return given


def _minutes(name: str, given: Any) -> float:
    if isinstance(given, bool) or not (isinstance(given, Real) and float(given) > 0):
        raise WamprobeError(f"{name} must be a positive number, not {given!r}")
    return float(given)


def _frame_distance(name: str, given: Any) -> Any:
    return NamedDistance.ready(given) if isinstance(given, str) else function_of("two batches of frames")(name, given)


def _budgets(name: str, given: Any) -> list[int]:
    return sorted(require_count(f"each of {name}", each, MAX_SAMPLES) for each in as_list(name, given))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Making one checks each value, as far as that needs no env and no model."""

    seed: int = option(
        0, Topic.ENV, "Decides the starts, every random draw and the bootstrap.", lambda _, seed: require_seed(seed)
    )
    task: TaskSpec | None = option(
        None, Topic.ENV, "Replaces the env's own `TaskSpec`, with its suites. To keep those, change a copy of it."
    )
    env_kwargs: Mapping[str, Any] | None = option(None, Topic.ENV, "Arguments for `gym.make`.")
    suite: SuiteChoice = option(
        None,
        Topic.CONTEXTS | Topic.EPISODES,
        "Where contexts and episodes start: `challenge`, `reference`, `random`, `goals`, or `Goals` or their file. By "
        "default, contexts come from the first of those that the task has, and episodes from the env's own reset.",
    )
    contexts: int | None = option(
        None, Topic.CONTEXTS, "How many contexts; context i is the same whatever the total.", count(MAX_CONTEXTS)
    )
    horizon: int | None = option(
        None,
        Topic.CONTEXTS | Topic.PLANNING,
        "Steps in a branch or a plan; by default the task's or the planner's.",
        count(MAX_HORIZON),
    )
    by_step: bool = option(
        True,
        Topic.PROFILE,
        "Also compute every metric at each step. Without it, fewer frames are encoded.",
        true_or_false,
    )
    frame_encoder: FrameEncoder | None = option(
        None,
        Topic.PROFILE,
        "Encodes uint8 frames `[M, height, width, 3]` as `[M, ...]`, as DINO does. Models of frames then get the "
        "latent diagnostics, and the state metrics through a probe.",
        function_of("a batch of frames"),
    )
    episodes: int | None = option(
        None, Topic.EPISODES, "How many episodes; by default 100, or 5 where the task is costly.", count(MAX_EPISODES)
    )
    steps: int | None = option(
        None,
        Topic.EPISODES,
        "Steps in an episode; by default the env's time limit. It is one horizon on the reference suite, and with "
        "goals twice the steps that a goal lies ahead.",
        count(MAX_STEPS),
    )
    execute_prefix: int | None = option(
        None,
        Topic.EPISODES,
        "Steps executed per decision; by default one step of the model, or the whole plan where the task has a policy "
        "or is costly.",
        count(MAX_HORIZON),
    )
    stop_at_success: bool = option(
        False, Topic.EPISODES, "End each episode at its first success, and judge it there.", true_or_false
    )
    keep_trajectories: bool | None = option(
        None,
        Topic.EPISODES,
        "Keep every step, for `result.trajectories` and `result.replay`. By default, a diagnosis alone does.",
        true_or_false,
    )
    planner: Planner | None = option(
        None,
        Topic.PLANNING,
        "By default the one that a model's heads choose; or else `CEM()`; `PolicyProposals()` where the task has "
        "a policy or is costly, as LIBERO is; and `FixedCandidates()` on the reference suite.",
    )
    preset: str | None = option(
        None,
        Topic.PLANNING,
        "A published protocol, which stops at success and fills the options that are left open: `jepa` for goals, or "
        "`world-in-world` for navigation.",
        one_of(*PRESETS),
    )
    discount: float = option(
        1.0, Topic.PLANNING, "For each step, of the rewards that a model or the oracle predicts. Returns have none."
    )
    terminal_value: StateFunction | None = option(
        None,
        Topic.PLANNING,
        "`(states[..., D], goal) -> values[...]`, added to predicted rewards for a plan's last state, unless the model "
        "predicts termination.",
        function_of("states and a goal"),
    )
    frame_distance: FrameDistance | str | None = option(
        None,
        Topic.PROFILE | Topic.PLANNING,
        f"Replaces the distances between frames, and to the goal image: one of {', '.join(DISTANCES)}, or a function "
        "of two uint8 arrays `[M, height, width, 3]` that returns `[M]`.",
        _frame_distance,
    )
    samples: int = option(
        DEFAULT_SAMPLES, Topic.PROFILE | Topic.PLANNING, "Draws from each stochastic model.", count(1024, 2)
    )
    non_finite: str = option(
        "raise",
        Topic.PROFILE | Topic.EPISODES,
        "`raise` stops at a prediction that holds NaN or infinity. `diverge` counts it as a blow-up, and goes on.",
        one_of("raise", "diverge"),
    )
    controls: Sequence[str] | None = option(
        None, Topic.CONTROLS, f"Which of {', '.join(CONTROLS)} to run; by default all that apply.", _controls
    )
    budgets: Sequence[int] = option(
        (), Topic.CONTROLS, "Also play with each of these numbers of candidates, for `result.budget_sweep`.", _budgets
    )
    expert: Policy | float | None = option(
        None,
        Topic.YARDSTICK,
        "A policy that does the task well, or its mean return. Models are measured against the best of it, the oracle "
        "and the env's `reward_threshold`.",
        _expert,
    )
    resamples: int = option(
        DEFAULT_RESAMPLES, Topic.STATISTICS, "Draws of the bootstrap.", lambda _, given: require_resamples(given)
    )
    cache_dir: StrPath | Cache | None = option(
        None, Topic.WORK, "Keep finished work here, and reuse it. A model that has changed is asked anew."
    )
    executor: Executor | None = option(None, Topic.WORK, "Spreads the work over its workers.", checked_executor)
    cores: int | None = option(
        None,
        Topic.WORK,
        "The most cores to step the env on, on Linux; by default all. Models stay in this process.",
        count(4096),
    )
    minutes: float | None = option(
        None,
        Topic.WAITING,
        "Stop after so long, as on Ctrl-C, with all that is known by then. The same call goes on from there.",
        _minutes,
    )
    progress: bool = option(
        True, Topic.WAITING, "Show the time that is left, and each verdict as it comes, on stderr.", true_or_false
    )

    # These are no options.
    given: frozenset[str] = frozenset()  # the names that the user gave a value
    usual_planner: Planner | None = None  # in place of the task's default, for the oracle and models with no heads
    judges_between_decisions: bool = False  # and not after every step
    draws_examples: bool = True  # false for a profile that gets no report
    model_caches: ModelCaches = field(default_factory=ModelCaches)
    cache: Cache | None = field(init=False)

    def __post_init__(self) -> None:
        for name, declared in OPTIONS.items():
            if declared.check is not None and (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, declared.check(name, value))
        object.__setattr__(self, "cache", open_cache(self.cache_dir))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executor": None}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """A value of None takes the preset's, or else the default."""
        given = {name: value for name, value in values.items() if value is not None}
        options = cls(**given, given=frozenset(given))
        if options.preset is None:
            return options
        filled: dict[str, Any] = PRESETS[options.preset] | given | {"stop_at_success": True}
        return replace(options, **filled)

    @property
    def allow_non_finite(self) -> bool:
        return self.non_finite == "diverge"

    @property
    def distance(self) -> FrameDistance | None:
        return cast(FrameDistance | None, self.frame_distance)

    def require_preset_suits(self, space: ActionSpace) -> None:
        if "planner" not in self.given and space != (needed := _ACTIONS_OF_PRESET.get(self.preset or "", space)):
            raise WamprobeError(
                f"the preset {self.preset!r} proposes actions in {needed}, but this env's are in {space}"
            )

    def environment(self, env: str | Env | EnvHandle) -> EnvHandle:
        if not isinstance(env, EnvHandle):
            return replace(EnvHandle.of(env, self.env_kwargs, self.task), steps=self.steps)
        return env if self.task in (None, env.own_task) else replace(env, own_task=self.task)

    def cache_of(self, model: Model, work: Any) -> ModelCache | None:
        return self.model_caches.of(model, self.cache, work, self.executor)

    def method_settings(self, models: Sequence[Model], *, steers: bool = False) -> dict[str, Any]:
        """Those that bear on these models' figures, and so must agree where two runs are compared."""
        declared, settings = [model.capabilities for model in models], dict[str, Any]()
        named = name_of(self.frame_distance)
        if any(each.goal_distance and {"scores", "latents"}.isdisjoint(each.outputs) for each in declared):
            settings["distance to the goal image"] = {"all-scales": ""}.get(named, named) or "over all scales"
        if not steers and any("frames" in each.outputs for each in declared):
            settings["frame distance"] = {"euclidean": ""}.get(named, named) or "Euclidean"
            settings |= {"frame encoder": name_of(self.frame_encoder)} if self.frame_encoder else {}
        if steers and any(each.stochastic and predicts_futures(each) for each in declared):
            settings["samples"] = self.samples
        return settings

    def record(self, topics: Topic, **facts: Any) -> RunRecord:
        """Of a run whose work had these parts."""
        names = options_of(topics | Topic.ENV | Topic.STATISTICS)
        options = {name: as_plain_data(getattr(self, name)) for name in names}
        return RunRecord(options=options, resamples=self.resamples, bootstrap_seed=self.seed, **facts)


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options) if each.metadata}


def options_of(topics: Topic) -> list[str]:
    return [name for name, declared in OPTIONS.items() if declared.topics & topics]
