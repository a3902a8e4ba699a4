"""Planners: each searches for an action sequence by asking a model what candidates are worth."""

from typing import Any

from wamprobe_gym.planners.choosing import FixedCandidates, PolicyProposals
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.planners.protocol import Plan, Planner, PlanningProblem
from wamprobe_gym.planners.sampling import CEM, MPPI, RandomShooting

__all__ = [
    "CEM",
    "MPPI",
    "FixedCandidates",
    "PlainCEM",
    "Plan",
    "Planner",
    "PlanningProblem",
    "PolicyProposals",
    "RandomShooting",
]

BUILT_IN: dict[str, Any] = {
    "cem": CEM,
    "plain-cem": PlainCEM,
    "mppi": MPPI,
    "shooting": RandomShooting,
    "fixed": FixedCandidates,
    "proposals": PolicyProposals,
}
