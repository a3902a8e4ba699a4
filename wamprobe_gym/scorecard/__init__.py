"""World-in-World scorecards, from that benchmark's result files or from our own closed-loop runs."""

from wamprobe_gym.scorecard.card import Scorecard
from wamprobe_gym.scorecard.merge import scorecard

__all__ = ["Scorecard", "scorecard"]
