"""Policies on the same episodes, inside a world model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import Outcomes
from wamprobe_gym.control.imagination import Imagination, SuccessJudge
from wamprobe_gym.control.resuming import DecisionNotes
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.core.policies import FunctionPolicy, as_adapter
from wamprobe_gym.core.simulator import Transition
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import judge
from wamprobe_gym.experiments.episodes import Episodes
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.witnesses import ModelCache


@dataclass(frozen=True)
class _Renamed:
    capabilities: ModelCapabilities
    predict_action: Callable[..., Array]


def as_policy(name: str | None, given: Any, skip: int) -> Any:
    if not hasattr(given, "capabilities") and callable(given):
        return as_adapter(given, name, skip)
    if "actions" not in (declared := capabilities_of(given)).outputs:
        raise WamprobeError(
            f"{declared.model_id!r} is no policy: it declares no actions. The policies come first, then the model"
        )
    if name is None and not predicts_futures(declared):
        return given
    only_actions = replace(declared, model_id=name or declared.model_id, outputs=("actions",), goal_distance=False)
    return _Renamed(only_actions, given.predict_action)


@dataclass(frozen=True)
class ImaginedEpisodes(Episodes):
    """The same episodes, with the model in the env's place."""

    model: Model
    history: int  # that the policies need
    success: SuccessJudge | None
    allow_non_finite: bool
    witnessed: ModelCache | None

    @cached_property
    def imagination(self) -> Imagination:
        real = self.environment
        options: dict[str, Any] = {
            "history": self.history,
            "allow_non_finite": self.allow_non_finite,
            "witnessed": self.witnessed,
        }
        return Imagination(self.model, real.simulator, real.env.observation_space, self.success, **options)

    def require_enough(self, policy: Model) -> None:
        def chunks(situations: Any) -> dict[str, Array]:
            return {"actions": ModelRunner(policy, situations).act(np.zeros(len(situations), dtype=int))}

        inside = self.imagination
        if (isinstance(policy, FunctionPolicy) and not inside.observes) or not inside.suffices_for(policy, chunks):
            advice = (
                "On a model of frames, a policy has to ask for inputs=('frames',) from the same cameras, or the env "
                "has to observe frames of the model's size"
                if inside.has_frames
                else "If a wrapper or the env makes observations of more than the state, move that work into the policy"
            )
            raise WamprobeError(
                f"policy {policy.capabilities.model_id!r} reads more than model {inside.declared.model_id!r} predicts, "
                f"which is its {' and '.join(inside.declared.outputs)}. {advice}"
            )

    def _run(self, controller: Controller, indices: Array, notes: DecisionNotes | None = None) -> Outcomes:
        inside, simulator, plan = self.imagination, self.environment.simulator, self.plan
        inside.begin(seeds := plan.seeds(simulator, indices))
        loop = plan.loop(simulator, controller, inside.now(), seeds)
        loop.stops_at_success |= self.environment.ends_at_success
        totals = {name: np.zeros(len(seeds)) for name in ("rewards", "success", "diverged")}

        def advance(starts: StateBatch, actions: Array) -> Transition:
            moved, totals["diverged"][loop.rows] = inside.step(loop.rows, actions)
            totals["rewards"][loop.rows] += moved.rewards
            earlier = totals["success"][loop.rows]
            totals["success"][loop.rows] = (
                np.maximum(earlier, moved.success) if simulator.any_step_counts else moved.success
            )
            return moved

        while len(loop.rows):
            loop.situations = inside.situations_for(controller.model, loop.situations, loop.rows)
            for _ in loop.execute(loop.decide(), advance):
                pass
        if inside.has_states and (score := simulator.task.score) is not None:
            totals["score"] = judge(score, inside.now().state, inside.now().goal)
        return Outcomes(totals, [], unrepeatable=False)
