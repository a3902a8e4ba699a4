"""Going on with episodes that were interrupted: their noted decisions are executed again, and not made again."""

import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.controller import Controller, Decisions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.storage.cache import Cache, cache_key

_NOTE_EVERY_SECONDS = 1.0
_KEPT = ("candidates", "scores", "states")


class DecisionNotes(NamedTuple):
    cache: Cache
    key: str  # of the controller and the episodes


def _noted(made: Decisions) -> dict[str, Any]:
    """Of the candidates, the totals of an episode read only the chosen one and the last."""
    places = np.arange(len(made.choice))[:, None], np.c_[made.choice, np.full(len(made.choice), -1)]
    few = {name: each[places] for name in _KEPT if (each := getattr(made, name)) is not None}
    return made._replace(choice=0 * made.choice, memory=None, **few)._asdict()


class Resuming:
    def __init__(self, controller: Controller, notes: DecisionNotes) -> None:
        self._controller, self._notes = controller, notes
        self.prefix, self.keeps_to_mask = controller.prefix, controller.keeps_to_mask
        self._earlier, self._fresh, self._pages, self._noted_at = deque[Any](), list[Any](), 0, time.monotonic()
        while (page := notes.cache.get(self._page_key)) is not None:
            self._earlier.extend(page)
            self._pages += 1

    @property
    def _page_key(self) -> str:
        return cache_key("decisions", self._notes.key, self._pages)

    def decide(
        self, situations: Situations, steps_left: int | None, leftover: Array | None, *, recheck: bool = False
    ) -> Decisions:
        if self._earlier:
            model = self._controller.model
            belief = self._controller.swap.runner(model, situations).memory if is_recurrent(model) else None
            return Decisions(**self._earlier.popleft())._replace(memory=belief)
        self._fresh.append(_noted(made := self._controller.decide(situations, steps_left, leftover, recheck=recheck)))
        if time.monotonic() - self._noted_at > _NOTE_EVERY_SECONDS:
            self._notes.cache.put(self._page_key, self._fresh, is_needed=True)
            self._fresh, self._pages, self._noted_at = [], self._pages + 1, time.monotonic()
        return made
