"""Telling a model that doesn't take some question from one that has stopped working."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodeLoop
from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, Episodes

T = TypeVar("T")


def answer_or_refusal(unusual: Callable[[], T], usual: Callable[[], object]) -> T | ModelError:
    """The answer to an unusual question; or its error, if it fails twice while a usual one is answered in between."""
    try:
        return unusual()
    except ModelError as error:
        usual()
        try:
            unusual()
        except ModelError:
            return error
        raise


def _decide_once(episodes: Episodes, controller: Controller) -> None:
    starts, plan = episodes.starts(controller, np.arange(1)), episodes.plan
    EpisodeLoop.begin(episodes.environment.simulator, controller, *starts, plan.steps, plan.is_random).decide()


def _fails_at_once(loop: ClosedLoop, entrant: Entrant) -> bool:
    if usual := next((each for each in loop.entrants if each.controller.model is entrant.controller.model), None):
        _decide_once(loop.episodes, usual.controller)
    try:
        _decide_once(loop.episodes, entrant.controller)
    except WamprobeError:
        return True
    return False


def play_unless_refused(loop: ClosedLoop, variants: Sequence[Entrant], episodes: int) -> None:
    """A variant is refused, and keeps its error, if it fails again on its first question while its model still answers
    as usual. Any other failure is raised, since what remains of the search could name the wrong cause.
    """
    waiting = {each: each.played for each in variants if each.error is None}
    loop.episodes.extend(list(waiting), episodes, outlasts=WamprobeError)
    for each, played_before in waiting.items():
        if each.error is not None and (played_before or not _fails_at_once(loop, each)):
            raise each.error
