"""Giving each of a study's models its controller."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wamprobe_gym.control.blind import RandomActions
from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.control.planner_choice import is_for_agents, own_planner
from wamprobe_gym.core.defaults import is_given, rounded_up
from wamprobe_gym.core.model import Model
from wamprobe_gym.experiments.effort import scaled_to_the_data
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.checks import common_stride, predicts_futures
from wamprobe_gym.models.valuation import Valuation, value_basis
from wamprobe_gym.planners.choosing import FixedCandidates
from wamprobe_gym.planners.protocol import Planner
from wamprobe_gym.simulation.random_suite import all_suites


def controllers_for(
    models: Sequence[Model], environment: EnvHandle, plan: EpisodePlan, options: Options
) -> tuple[Controller, list[Controller]]:
    """The template that the controls are made from, and the models' own."""
    task, space = environment.simulator.task, environment.simulator.action_space
    options.require_preset_suits(space)
    named, horizon, stride = options.planner, options.horizon, common_stride(models)
    usual, prefix = options.usual_planner, options.execute_prefix
    if named is None and usual is None and plan.suite is not None and all_suites(task)[plan.suite].is_calibration:
        # A calibration is laid out for its own candidates, and one length of plan.
        usual, horizon = FixedCandidates(), horizon or rounded_up(plan.horizon, stride)
    named = scaled_to_the_data(named, models, environment)
    headless = [each.capabilities for each in models if not each.capabilities.heads]
    bases = {value_basis(each, task) for each in headless if predicts_futures(each)}
    valuation = Valuation(options.distance, options.discount, options.terminal_value)
    shared: dict[str, Any] = {
        # Guidance is a function of states, so a model that is valued otherwise can't have it. Then none does.
        "is_guided": bases <= {"states"},
        "valuation": valuation,
        "allow_non_finite": options.allow_non_finite,
        "samples": options.samples,
    }

    def controller(model: Model, planner: Planner | None, steps: int | None, executed: int | None) -> Controller:
        return replace(Controller.of(model, task, space, planner, steps, executed, stride), **shared)

    is_apart = is_for_agents(named, models) and getattr(named, "policy", None) is None
    template = controller(
        RandomActions(space, 1), usual if is_apart else named or usual, None if is_apart else horizon, prefix
    )

    def own(model: Model) -> Controller:
        if not model.capabilities.heads:
            return controller(model, named or template.planner, horizon, prefix)
        # An agent decides at every step, whatever would spare the oracle.
        executed = prefix if is_given(prefix) or options.preset else None
        return controller(model, named or own_planner(model, task, space) or template.planner, horizon, executed)

    controllers = list(map(own, models))
    valuation.require_used([each.capabilities for each in models], task)
    return template, controllers
