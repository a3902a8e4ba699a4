"""Which findings follow from which, and what to try about each."""

from collections.abc import Mapping, Set
from typing import NamedTuple

_CHOICES = ("poor_ranking", "optimistic")
_ERRORS = ("wrong_effect", *_CHOICES)
_MOTION = ("missed_motion", "phantom_motion", *_ERRORS)
_SIZES = ("wrong_magnitude", *_MOTION)
_ALL_ELSE = ("wrong_future", "washed_out", "wrong_direction", "drifts", "wrong_reward", "overconfident", *_SIZES)
_LONGER = "Try training it on rollouts of several steps"
_MEND = "Use mend to learn whether it lacks data or capacity"


class Advice(NamedTuple):
    text: str
    explains: tuple[str, ...] = ()


# The gravest first. A finding explains only some of those after it.
ADVICE = {
    "diverges": Advice(f"{_LONGER}, and bounding its outputs. Look at the contexts that are named."),
    "collapsed": Advice(
        "Keep the encoder from collapsing, as with a variance term or a frozen encoder.",
        ("blind_encoder", "ignores_action", *_ALL_ELSE),
    ),
    "blind_encoder": Advice(
        "Give the encoder larger images, or a loss that needs that part of the state.", ("ignores_action", *_ALL_ELSE)
    ),
    "ignores_action": Advice(
        "Check that the actions reach the model, and that they change that outcome in its data.",
        ("ignores_later_actions", *_ALL_ELSE),
    ),
    "reversed": Advice("Check the sign of the actions in your adapter.", _ALL_ELSE),
    "wrong_direction": Advice(
        "Check the order and the axes of the actions in your adapter.", ("wrong_future", *_SIZES)
    ),
    "ignores_later_actions": Advice("Check that each step of a rollout gets its own action.", ("lags", *_SIZES)),
    "lags": Advice("Check that actions and states line up in time, in the data and in your adapter.", _SIZES),
    "wrong_future": Advice(f"Check the layout of its frames and actions. {_LONGER}.", ("washed_out", *_MOTION)),
    "missed_motion": Advice(f"{_MEND}. Its data may seldom move the object.", ("wrong_magnitude", *_ERRORS)),
    "phantom_motion": Advice(f"{_MEND}. Its data may lack near misses.", _ERRORS),
    "wrong_magnitude": Advice("Check the scale of the actions, and the frame skip that it was trained with.", _ERRORS),
    "washed_out": Advice("Train it for longer, or with a loss that weighs what moves.", _CHOICES),
    "wrong_effect": Advice(f"{_MEND}. The table by phase shows where it errs most.", _CHOICES),
    "drifts": Advice(f"Have it predict the change in state. {_LONGER}, with some that stand still.", _CHOICES),
    "wrong_reward": Advice("Check the scale and the timing of its rewards, or train that head for longer.", _CHOICES),
    "wrong_termination": Advice("Check its termination head, and whether its data has episodes that end.", _CHOICES),
    "overconfident": Advice("Make the ensemble's members more varied, or widen its spread."),
    "poor_ranking": Advice("Look at the cost or the value by which it ranks its futures.", ("optimistic",)),
    "optimistic": Advice("Try fewer candidates. Use mend to learn whether training on its own plans helps."),
}
_ABOUT_THE_OBJECT = ("missed_motion", "phantom_motion")


def by_lead(raised: Mapping[str, Set[str]], *, cost_is_poor: bool = False) -> dict[str, list[str]]:
    """Each finding that stands by itself, the gravest first, with those that may follow from it.

    `raised` has the groups of the state that each was raised for. Only the effector, through which actions
    work, explains a fault in another group.
    """
    groups = {name: {"object"} if name in _ABOUT_THE_OBJECT else own for name, own in raised.items()}
    reach = {name: set() if "effector" in own else own for name, own in groups.items()}
    leads: dict[str, list[str]] = {}
    for name in sorted(raised, key=[*ADVICE, *raised].index):
        explaining = (
            lead
            for lead in leads
            if lead in ADVICE and name in ADVICE[lead].explains and (not reach[lead] or groups[name] <= reach[lead])
        )
        if (lead := next(explaining, None)) is None or (name == "poor_ranking" and cost_is_poor):
            leads[name] = []
        else:
            leads[lead].append(name)
    return leads
