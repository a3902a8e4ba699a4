"""Wrappers that fork counterfactual branches, and that plan with a model."""

from wamprobe_gym.wrappers.closed_loop import ClosedLoopWrapper, Decision
from wamprobe_gym.wrappers.counterfactual import Branches, CounterfactualWrapper

__all__ = ["Branches", "ClosedLoopWrapper", "CounterfactualWrapper", "Decision"]
