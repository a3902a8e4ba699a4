"""What shows how well a task can be done, beside the oracle: an expert, and the env's reward threshold."""

import math
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.legal_moves import stacked_masks
from wamprobe_gym.core.model import ActionPredictorAdapter, ModelCapabilities, Policy
from wamprobe_gym.core.policies import as_adapter
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.snapshots.generators import global_state, globals_at
from wamprobe_gym.snapshots.layers import is_transparent, layers_of
from wamprobe_gym.storage.errors import WamprobeError

EXPERT, PERFECT = "expert", "perfect"
_ONLY_FOR_THE_EYE = ("render_mode", "obs_type", "width", "height", "camera_id", "camera_name")


@dataclass(frozen=True)
class Expert:
    policy: ActionPredictorAdapter

    @property
    def capabilities(self) -> ModelCapabilities:
        own: ModelCapabilities = self.policy.capabilities
        return replace(own, model_id=EXPERT, outputs=("actions",), goal_distance=False, heads=(), discount=1.0)

    def predict_action(self, context: Context, *, seeds: Array) -> Any:
        return self.policy.predict_action(context, seeds=seeds)


def expert_controllers(expert: Policy | float | None, template: Controller) -> list[Controller]:
    if expert is None or isinstance(expert, float):
        return []
    if "actions" not in capabilities_of(policy := as_adapter(expert)).outputs:
        raise WamprobeError("expert must be a policy, and this one declares no actions")
    return [replace(template, model=Expert(policy), takes_shorter_chunks=True, holds=1)]


def _passes_rewards_on(simulator: SteppingSimulator, steps: int) -> bool:
    """Whether the wrappers leave an episode's summed reward as it is."""
    start, base, earned = simulator.reset(np.zeros(1, dtype=int), 1), simulator.env.unwrapped, list[float]()
    step, passed_on = base.step, 0.0

    def listening(action: Any) -> Any:
        earned.append(float((outcome := step(action))[1]))
        return outcome

    with simulator.in_use(), globals_at(global_state()), shadowed(base, step=listening):
        for action in random_actions(simulator.action_space, np.zeros(1, dtype=int), steps, 1)[0]:
            outcome = simulator.step(start.legal(action, simulator.action_space)[0], None, start)
            passed_on, start = passed_on + float(outcome.reward), replace(start, mask=stacked_masks([outcome.mask]))
            if outcome.terminated or outcome.truncated:
                break
    return math.isclose(sum(earned), passed_on, rel_tol=1e-6, abs_tol=1e-9)


def reward_threshold(environment: EnvHandle, plan: EpisodePlan) -> float | None:
    """Only for the task that it was registered with: whole episodes, from its own starts, for its own rewards."""
    (base, *stack), simulator = layers_of(environment.env), environment.simulator
    spec = base.spec and gym.registry.get(base.spec.id)
    if not (spec and base.spec and isinstance(simulator, SteppingSimulator)) or spec.reward_threshold is None:
        return None
    changed = [
        name
        for name, value in base.spec.kwargs.items()
        if name not in _ONLY_FOR_THE_EYE and repr(value) != repr(spec.kwargs.get(name))
    ]
    limits = [each._max_episode_steps for each in stack if isinstance(each, gym.wrappers.TimeLimit)]
    is_whole = limits in ([], [spec.max_episode_steps]) and (plan.is_open_ended or plan.steps == simulator.time_limit)
    if changed or not is_whole or plan.suite or plan.stops_at_success or simulator.task.score is not None:
        return None
    is_plain = all(map(is_transparent, stack)) or _passes_rewards_on(simulator, plan.steps)
    return float(spec.reward_threshold) if is_plain else None


def as_totals(episodes: int, *, returns: float = math.nan, success: float = math.nan) -> dict[str, Array]:
    """A figure, as if a controller had reached it in every episode."""
    return {"returns": np.full(episodes, returns), "success": np.full(episodes, success)}
