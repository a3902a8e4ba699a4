"""Planners: each searches for an action sequence by asking a model what candidates are worth."""

from typing import Any

from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.planners.actor import Actor
from wamprobe_gym.planners.choosing import DistinctProposals, FixedCandidates, PolicyProposals
from wamprobe_gym.planners.gradient import Gradient
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.planners.plain_mppi import PlainMPPI
from wamprobe_gym.planners.protocol import Plan, Planner, PlanningProblem, Stepped
from wamprobe_gym.planners.sampling import CEM, MPPI, RandomShooting
from wamprobe_gym.planners.tree_search import MCTS

__all__ = [
    "CEM",
    "MCTS",
    "MPPI",
    "UNUSABLE",
    "Actor",
    "DistinctProposals",
    "FixedCandidates",
    "Gradient",
    "PlainCEM",
    "PlainMPPI",
    "Plan",
    "Planner",
    "PlanningProblem",
    "PolicyProposals",
    "RandomShooting",
    "Stepped",
]

BUILT_IN: dict[str, Any] = {
    "cem": CEM,
    "plain-cem": PlainCEM,
    "mppi": MPPI,
    "shooting": RandomShooting,
    "fixed": FixedCandidates,
    "proposals": PolicyProposals,
    "distinct-proposals": DistinctProposals,
    "actor": Actor,
    "mcts": MCTS,
    "plain-mppi": PlainMPPI,
    "gradient": Gradient,
}
