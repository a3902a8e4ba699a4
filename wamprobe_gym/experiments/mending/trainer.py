"""Calling the user's `train`, which may go on training one network, or keep the data that it was given."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, cast
from weakref import WeakSet

from wamprobe_gym.core.errors import ModelError, one_line
from wamprobe_gym.core.model import Model
from wamprobe_gym.experiments.mending.copying import Frozen
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.results.experience import Experience, was_read
from wamprobe_gym.snapshots.packages import is_users
from wamprobe_gym.storage.errors import WamprobeError

Train: TypeAlias = Callable[[Experience], Model]
_MAY_DIFFER = ("model_id", "revision", "settings", "batch_size", "stochastic", "history")


@dataclass(eq=False)
class KeptModel:
    """A model as `train` returned it, though a later call may change the network in it."""

    _model: Model | None
    _frozen: Frozen

    @property
    def model(self) -> Model | None:
        """None if it was changed, and couldn't be copied before."""
        self._model = self._model or self._frozen.copy()
        return self._model

    def digest(self) -> str:
        return weights_digest(self._model)

    def was_changed(self) -> None:
        self._model = None


class Trainer:
    """
    Attributes:
        keeps_state: Whether a call was seen to change what `train` can reach, so that it bears on the next.
        has_read: Whether `train` has looked into any experience that wasn't empty.
    """

    def __init__(self, train: Train) -> None:
        if not callable(train) or hasattr(train, "capabilities"):
            raise WamprobeError(f"train is a function from an Experience to a model, not {train!r:.60}")
        home = inspect.getmodule(function := getattr(train, "func", train))
        self._home = (
            home if is_users(function if inspect.isroutine(function) else type(function), frozenset()) else None
        )
        self._train, self.keeps_state, self.has_read = train, False, False
        self._kept, self._first, self._unfed = WeakSet[KeptModel](), cast(Any, None), cast(Frozen | None, None)

    def _asked(self, train: Train, extra: Experience) -> Model:
        try:
            model = train(extra)
            declared = capabilities_of(model, "what train returned")
        except Exception as error:
            raise ModelError(f"train failed on {len(extra):,} new transitions: {one_line(error)}") from error
        self._first, self.has_read = self._first or declared, self.has_read or (was_read(extra) and bool(extra))
        for name in (each.name for each in fields(declared) if each.name not in _MAY_DIFFER):
            if getattr(declared, name) != getattr(self._first, name):
                raise ModelError(
                    f"train returned a model with another {name} than its first, so no controller suits both"
                )
        return model

    def digest(self) -> str:
        return weights_digest(self._train)

    def __call__(self, extra: Experience) -> KeptModel:
        if extra and self._unfed is None:
            self._unfed = Frozen(self._train, self._home)
        own, others = self.digest(), {each: each.digest() for each in self._kept}
        try:
            model = self._asked(self._train, extra)
        finally:
            # What the very first call sets up, such as data that it loads, is the same for every later one.
            self.keeps_state |= bool(others) and own != self.digest()
            for each in (each for each, before in others.items() if each.digest() != before):
                self.keeps_state = True
                each.was_changed()
        self._kept.add(kept := KeptModel(model, Frozen(model, self._home)))
        return kept

    def apart(self, extras: Sequence[Experience]) -> Model | None:
        """What it would have returned after rounds with these, in place of its own. None if that can't be had."""
        if not self.keeps_state:
            return self._asked(self._train, extras[-1])
        if self._unfed is None or (copy := self._unfed.copy()) is None:
            return None
        before, others = self.digest(), {each: each.digest() for each in self._kept}
        try:
            for extra in extras:
                model = self._asked(copy, extra)
        finally:
            changed = [each for each, digest in others.items() if each.digest() != digest]
            for each in changed:
                each.was_changed()
        if changed or before != self.digest():
            self._unfed = None  # the copy shares its state, as with that of another module
            return None
        return model
