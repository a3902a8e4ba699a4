"""What a family of other people's environments declares."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from wamprobe_gym.core.task import StateFunction, TaskSpec


def is_subclass(kind: type, named: type | str) -> bool:
    """The class may be named as "module:Class". If its module isn't loaded, nothing can derive from it."""
    if isinstance(named, type):
        return issubclass(kind, named)
    module, _, name = named.partition(":")
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def _nothing(*arguments: Any) -> None:
    return None


def _as_it_is(*arguments: Any) -> AbstractContextManager[Any]:
    return nullcontext()


@dataclass(frozen=True)
class Family:
    """A snapshot copies an env's plain-data attributes, or else replays. A family says what does better.

    Every function takes the base env first.
    """

    classes: tuple[type | str, ...]  # subclasses belong too
    libraries: tuple[str, ...] = ()  # those that decide its dynamics, whose versions go with stored data
    _: KW_ONLY
    fits: Callable[[Any], bool] = lambda env: True  # where the class alone doesn't tell
    is_gymnasiums: bool = False

    # What is judged.
    task: Callable[[Any], TaskSpec | None] = _nothing  # names the numbers of `state`; None for the observation's
    state: Callable[[Any], Any] = _nothing
    goal: Callable[[Any], Any] = _nothing
    is_picture: Callable[[Any, Any], bool] = lambda env, space: True  # of a space that looks like an image
    rewards_only_success: bool = False
    ends_only_at_its_goal: bool = False  # so it can be stepped on, toward another goal

    # Snapshots.
    prepare: Callable[[Any], None] = _nothing  # before an episode begins
    save: Callable[[Any], Any] | None = None  # as plain data, what the attributes don't hold
    load: Callable[[Any, Any], None] = _nothing
    skips: Callable[[str, Any], bool] = lambda name, value: False  # attributes that a snapshot leaves alone
    observe: Callable[[Any], Any] = _nothing  # the present observation, with no side effect
    variant: Callable[[Any], str | None] = _nothing  # tells apart envs of one class and equal arguments
    muted: Callable[[Any], AbstractContextManager[Any]] | None = None  # steps skip all but the physics

    # Chance and time.
    seeded: Callable[[Any, int], AbstractContextManager[Any]] = _as_it_is  # for a reset that ignores its seed
    noise: Callable[[Any], Any] = _nothing  # changes when steps draw from a generator that isn't NumPy's
    redraw: Callable[[Any, int], None] = _nothing  # reseeds that generator
    time_limit: Callable[[Any], int | None] = _nothing  # one that the env keeps itself
    lift_time_limit: Callable[[Any], None] = _nothing  # until the next restore or reset

    # Frames.
    render: Callable[[Any, tuple[int, int]], Any] | None = None  # of that height and width, if it can
    cameras: Callable[[Any, tuple[int, int], str], Any] | None = None  # the same, from a named camera
    goal_image: Callable[[Any], Any] = _nothing


class Package(NamedTuple):
    """Another project's envs: how to tell their ids, and what to import so that Gymnasium knows them."""

    ids: str  # a pattern for how they begin
    module: str
    extra: str
    families: tuple[Family, ...]
    kwargs: Mapping[str, Any] = {}  # without which two envs made from one id would differ
    functions: Mapping[str, StateFunction] = {}  # of its task, which a stored log gets back
