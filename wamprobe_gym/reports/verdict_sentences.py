"""The grounds for a verdict, in words."""

from collections.abc import Callable
from typing import Any

from wamprobe_gym.evaluators.control import NO_LEAD
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS
from wamprobe_gym.evaluators.verdicts import ENOUGH, PAIRWISE, Answer
from wamprobe_gym.records.parts import Fact
from wamprobe_gym.reports.numbers import as_share, listed, some_of

_CANT_TELL = "This task or planner can't tell: in these episodes"
_NO_LEAD = f"{_CANT_TELL} {NO_LEAD}, in"
_MORE = "More episodes, more steps or a stronger planner may give it one."
_ORDERS = "It orders {share} of pairs of actions right"
_KEEPS = "keeps {share} of {whose} lead in {outcome} over the best blind control"
YARDSTICKS = {
    "oracle": "the oracle",
    "expert": "the expert",
    "threshold": "the reward threshold",
    "perfect": "perfect play",
    "policy head": "its policy head",
    "search": "its search",
}
_SENTENCES = {
    "never moved": "These were not tested, since no action moved them in any context: {parts}.",
    "seldom moved": f"These were not tested, since under {MIN_CONTEXTS} contexts moved them: {{parts}}.",
    "constant actions": "Changes of course were not tested, since each branch holds one action throughout.",
    "own code": "Its imagined latents are in another code than its encodings, so only its heads were judged.",
    "spans a threshold": "The interval spans a threshold for {metrics}. More contexts may settle it.",
    "beats chance": f"{_ORDERS}, which beats chance. Only closed loop can say whether it controls.",
    "is chance": f"{_ORDERS}, which is no better than chance.",
    "may be chance": f"{_ORDERS}: {PAIRWISE} may be chance. More contexts may settle it.",
    "no lead in return": f"{_NO_LEAD} closed_loop_return. {_MORE}",
    "no lead in success or return": f"{_NO_LEAD} closed_loop_success or in closed_loop_return. {_MORE}",
    "below the oracle": "Even so, the model's return is below the oracle's, by {gap:.3g}.",
    "no lead in success": f"{_CANT_TELL} the oracle shows no lead in closed_loop_success. The model {_KEEPS}.",
    "keeps": f"It {_KEEPS}.",
    "threshold": "That threshold is the env's own, {figure:g}, and is the best figure known.",
    "of the oracle": "Of the oracle's lead, it keeps {share}.",
    "planner is the limit": (
        "The planner is the limit: under it, even the oracle keeps only {share} of the best known lead. It takes a "
        "stronger planner to tell more about the model."
    ),
    "planner is untested": "The oracle was not run, so the planner may be the limit, and not the model.",
    "one trial": f"It {_KEEPS}, but its episodes are all the same trial.",
    "falls short": f"It {_KEEPS}, which is short of {ENOUGH:.0%}.",
    "may fall short": (
        f"It {_KEEPS}, so {{outcome}}_lead_kept may lie on either side of {ENOUGH:.0%}. More episodes may settle it."
    ),
    "seldom succeeds": (
        f"It {_KEEPS}. But it succeeds in only {{success:.0%}} of the episodes, since the planner or the task limits "
        "the oracle too."
    ),
    "controls": f"It controls: it {_KEEPS}.",
}
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "share": lambda found: as_share(*found[:3]),
    "whose": lambda name: f"{YARDSTICKS[name]}'s",
    "parts": some_of,
    "metrics": listed,
}


def _sentence(ground: Fact) -> str:
    values = {name: _SPELLINGS[name](each) if name in _SPELLINGS else each for name, each in ground.values.items()}
    return _SENTENCES[ground.name].format(**values)


def reason_for(answer: Answer) -> str:
    return " ".join(map(_sentence, answer.grounds))
