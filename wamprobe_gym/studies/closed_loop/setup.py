"""What two runs must share to be compared, beyond their settings: the env's arguments, and the user's code."""

import hashlib
import inspect
from typing import Any

from wamprobe_gym.control.controller import Controller, proposal_policy
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, variation_of
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.planners import BUILT_IN
from wamprobe_gym.snapshots.layers import Env, comparable, is_setting, is_transparent, stateful_layers
from wamprobe_gym.snapshots.packages import is_users


def _checksum(thing: Any) -> str:
    digest = weights_digest(thing, own_numbers=(float, int, str))
    return "#" + hashlib.sha256(f"{comparable(thing)!r} {digest}".encode()).hexdigest()[:8]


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
        "distance to the goal image": valuation.distance,
    }
    made = " under ".join(filter(None, [_arguments(base), *wrappers]))
    return {"env": made} | {name: "" if code is None else _checksum(code) for name, code in own.items()}
