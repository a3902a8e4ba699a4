"""How episodes were played, in the terms that a report shows and that two runs must share to be compared."""

import hashlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_gym.control.blind import FixedAction
from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.control.planner_choice import proposal_policy
from wamprobe_gym.core.tensors import checksum
from wamprobe_gym.envs.registry import LIBERO, entry_for_id
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, variation_of
from wamprobe_gym.harness.declaring import name_of
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import is_baseline
from wamprobe_gym.models.distances import NamedDistance
from wamprobe_gym.models.weights import code_digest
from wamprobe_gym.planners import BUILT_IN
from wamprobe_gym.planners.choosing import FixedCandidates
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.records.run import BETWEEN_DECISIONS, FIRST_SUCCESS, NO_PROTOCOL
from wamprobe_gym.snapshots.layers import Env, comparable, is_setting, is_transparent, stateful_layers
from wamprobe_gym.snapshots.packages import is_users


def _checksum(thing: Any) -> str:
    return "#" + hashlib.sha256(f"{comparable(thing)!r} {code_digest(thing)}".encode()).hexdigest()[:8]


def _spelled(value: Any) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return repr(whole) if is_setting(whole) else _checksum(whole)


def _arguments(layer: Env) -> str:
    """Those that aren't at their defaults."""
    defaults = {name: each.default for name, each in inspect.signature(type(layer).__init__).parameters.items()}
    made_with = layer.spec.kwargs if layer is layer.unwrapped and layer.spec else None
    given = getattr(layer, "_saved_kwargs", made_with)
    if given is None:
        given = {name: value for name, value in vars(layer).items() if name in defaults}
    # A variation is part of each episode's digest, however it was spelled.
    passed_over = {"env", "render_mode", *(PHYSICS, APPEARANCE) * (variation_of(layer) is not None)}
    return ", ".join(
        f"{name}={_spelled(value)}"
        for name, value in sorted(given.items())
        if name not in passed_over and (name not in defaults or _spelled(value) != _spelled(defaults[name]))
    )


def setup_of(env: Env, template: Controller) -> dict[str, str]:
    """By the name of the setting that each refines. It is taken before any code has run, and left scratch numbers."""
    base, *stack = stateful_layers(env)
    wrappers = [f"{type(each).__name__}({_arguments(each)})" for each in stack if not is_transparent(each)]
    task, planner, valuation = template.task, template.planner, template.valuation
    rules = [each for each in (task.score, task.success, task.guidance) if each and is_users(each, frozenset())]
    policy = proposal_policy(planner, task)
    own = {
        "task": rules or None,
        "planner": None if type(planner) in BUILT_IN.values() else [planner, getattr(planner, "revision", None)],
        "proposals from": None if policy is task.policy else policy and [policy, policy.capabilities.revision],
        "terminal value": valuation.terminal_value,
        "distance to the goal image": None if isinstance(valuation.distance, NamedDistance) else valuation.distance,
    }
    made = " under ".join(filter(None, [_arguments(base), *wrappers]))
    return {"env": made} | {name: "" if code is None else _checksum(code) for name, code in own.items()}


def planner_name(planner: Any, horizon: int) -> str:
    settings = {name: each for name, each in getattr(planner, "__dict__", {}).items() if not name.startswith("_")}
    settings |= {"horizon": horizon} if settings.get("horizon") else {}
    if isinstance(planner, PlainCEM):
        settings = {name: tuple(np.ravel(each).tolist()) if np.ndim(each) else each for name, each in settings.items()}
    plain = [f"{name}={value}" for name, value in settings.items() if isinstance(value, int | float | str | tuple)]
    if isinstance(planner, FixedCandidates) and planner.actions is not None:
        plain = [f"actions with the checksum {checksum(planner.actions, 0):08x}"]
    return f"{type(planner).__name__}({', '.join(plain)})"


def planners_of(controllers: Sequence[Controller], template: Controller) -> str:
    """Those of the user's models, which differ only where heads chose them."""
    own = [each for each in controllers if each.plans and not is_baseline(each.model)] or [template]
    return " and ".join(dict.fromkeys(planner_name(each.planner, each.horizon) for each in own))


def settings_of(
    origin: Origin, judged: str, plan: EpisodePlan, template: Controller, controls: Sequence[Controller]
) -> dict[str, Any]:
    settings: dict[str, Any] = {
        **origin.settings,
        "suite_seed": plan.seed,
        "steps": plan.steps,
    }
    first = next((each for each in controls if each.plans and not is_baseline(each.model)), template)
    if any(each.plans for each in controls):
        settings |= {"planner": planners_of(controls, template), "planning horizon": first.horizon}
        if any(is_oracle(each.model) for each in controls) and first.planner is not template.planner:
            settings["the oracle's planner"] = planner_name(template.planner, template.horizon)
        if (policy := proposal_policy(template.planner, template.task)) is not None:
            settings["proposals from"] = policy.capabilities.model_id
        if template.task.guidance is not None:
            settings["guidance"] = template.is_guided
    settings |= {"executed prefix": first.prefix}
    settings |= {"suite": plan.suite} if plan.suite else {}
    settings |= {"goals": origin.goals} if origin.goals else {}
    when_stopped = BETWEEN_DECISIONS if plan.judges_between_decisions else FIRST_SUCCESS
    settings |= {"success judged": when_stopped if plan.stops_at_success else judged}
    if entry_for_id(origin.env_id) is LIBERO:
        settings["protocol"] = NO_PROTOCOL
    if (valuation := template.valuation).alters_rewards:
        settings |= {"discount": float(valuation.discount), "terminal value": name_of(valuation.terminal_value)}
    if fixed := next((c.model for c in controls if isinstance(c.model, FixedAction) and c.model_id != "no-op"), None):
        settings["best fixed action"] = fixed.capabilities.settings["action"]
    return settings
