"""What an episode in the cache is known by."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.control.blind import PolicyAlone
from wamprobe_gym.control.controller import Controller, asks_no_model
from wamprobe_gym.control.planner_choice import budget_of, proposal_policy
from wamprobe_gym.harness.declaring import name_of
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.model_caches import declared_key
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.distances import NamedDistance
from wamprobe_gym.models.weights import code_digest, weights_digest
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.planners import BUILT_IN
from wamprobe_gym.storage.cache import Cache, cache_key


def _planner_key(planner: Any) -> Any:
    """Ours are known by their settings, and a user's by its `revision`, code and numbers. None if it has none."""
    if type(planner) not in BUILT_IN.values():
        revision, own = getattr(planner, "revision", None), getattr(planner, "__dict__", {})
        settings = {name: each for name, each in own.items() if isinstance(each, int | str) and name[0] != "_"}
        return revision and [type(planner).__qualname__, str(revision), repr(settings), weights_digest(planner)]
    return [
        type(planner).__name__,
        *(repr(np.asarray(each).tolist()) for name, each in vars(planner).items() if name != "policy"),
    ]


@dataclass(frozen=True)
class EpisodeCache:
    folder: Cache
    setting: str  # the env, and whatever else all controllers share
    models: Mapping[str, ModelCache | None]  # the user's, by id
    policy: ModelCache | None  # of the one that proposes chunks
    own_planner: Any = None  # the key of a planner that isn't ours
    lasting: tuple[Cache, str] | None = None  # for controllers that ask no model of the user's, with the env's key

    @classmethod
    def of(
        cls, environment: EnvHandle, template: Controller, own: Sequence[Controller], options: Options
    ) -> "EpisodeCache | None":
        if (folder := options.cache) is None:
            return None
        env_key, valuation = environment.key(to_resume=folder.is_temporary), template.valuation
        # At most one planner is the user's own, and it may be the agents' alone.
        named = next((each.planner for each in own if type(each.planner) not in BUILT_IN.values()), template.planner)
        planner = _planner_key(named)
        is_unvouched = (
            planner is None
            or bool(valuation.terminal_value)
            or not isinstance(valuation.distance, NamedDistance | None)
        )
        if is_unvouched and folder.is_temporary and env_key is not None:
            # For work that was just interrupted, the user's code is known by what can be seen of it.
            seen = code_digest([None if planner else named, valuation.distance, valuation.terminal_value])
            env_key, is_unvouched = cache_key(env_key, seen), False
        if env_key is None or is_unvouched:
            warnings.warn(
                "these episodes are not cached: that needs the id of an env of ours, of Gymnasium or of a built-in "
                "family, no task, terminal_value or distance of your own, and a revision on a planner of your own",
                stacklevel=4,
            )
            return None
        work, policy = ["episodes", env_key], proposal_policy(template.planner, template.task)
        return cls(
            folder,
            env_key,
            {each.model_id: options.cache_of(each.model, work) for each in own},
            None if policy is None else options.cache_of(policy, [*work, "proposals"]),
            None if type(named) in BUILT_IN.values() else planner,
            environment.lasting_store(folder),
        )

    def store_for(self, controller: Controller) -> "EpisodeCache":
        if self.lasting is None or not asks_no_model(controller):
            return self
        return EpisodeCache(*self.lasting, {}, None)

    def key_of(self, controller: Controller) -> str:
        own, planner = self.models.get(controller.model_id), controller.planner
        has_policy = isinstance(controller.model, PolicyAlone) or (
            controller.plans and proposal_policy(planner, controller.task)
        )
        is_builtin = type(planner) in BUILT_IN.values()
        return cache_key(
            self.setting,
            declared_key(controller.model.capabilities) if own is None else own.key,
            self.policy.key if has_policy and self.policy else None,
            controller.plans
            and (
                _planner_key(planner)
                if is_builtin
                else [self.own_planner, budget_of(planner) or getattr(planner, "samples", 0)]
            ),
            [controller.horizon, controller.prefix, controller.takes_shorter_chunks, controller.holds],
            [controller.allow_non_finite, controller.samples, float(controller.valuation.discount)],
            [controller.is_guided, controller.swap.name, name_of(controller.valuation.distance)],
        )

    def witnessing(self, controller: Controller) -> Controller:
        """The controller, keeping some of its questions for a later study to ask again."""
        is_policy = isinstance(controller.model, PolicyAlone)
        own = self.policy if is_policy else self.models.get(controller.model_id)
        return replace(controller, witnessed=own, policy_witnessed=self.policy)
