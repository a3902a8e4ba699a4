"""What a family of other people's environments declares."""

import sys
from collections.abc import Callable, Mapping, Sequence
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


def among(*names: str) -> Callable[[str], bool]:
    return frozenset(names).__contains__


def by_ending(env: Any, outcome: tuple[Any, ...]) -> bool:
    """For an env that terminates only when it succeeds."""
    return bool(outcome[2])


def _as_it_is(*arguments: Any) -> AbstractContextManager[Any]:
    return nullcontext()


@dataclass(frozen=True, eq=False)
class Family:
    """A snapshot copies all that it can reach from an env, or else replays. A family says what does better.

    Every function takes the base env first.
    """

    classes: tuple[type | str, ...]  # subclasses belong too
    libraries: tuple[str, ...] = ()  # those that decide its dynamics, whose versions go with stored data
    _: KW_ONLY
    fits: Callable[[Any], bool] | None = None  # where the class alone doesn't tell
    is_gymnasiums: bool = False
    is_registered: bool = False  # by the user, whose `save` speaks for every object that the env holds

    # What is judged.
    task: Callable[[Any], TaskSpec | None] = _nothing  # names the numbers of `state`; None for the observation's
    state: Callable[[Any], Any] = _nothing
    state_in: Callable[[Any, Any], Any] | None = None  # the same from the observation of a step, if that is quicker
    goal: Callable[[Any], Any] = _nothing
    fixed: Callable[[Any], Sequence[int]] = lambda env: ()  # with no task: observed numbers that need not move
    is_picture: Callable[[Any, Any], bool] = lambda env, space: True  # of a space that looks like an image
    success: Callable[[Any, tuple[Any, ...]], Any] = _nothing  # of the outcome of its step; None leaves it to the info
    any_step_counts: Callable[[Any], bool] = lambda env: False  # otherwise success is judged at the end
    instruction: Callable[[Any], str | None] = _nothing  # of the present episode
    zero_holds_still: Callable[[Any], bool] = lambda env: True  # where it has no task that names a no-op
    expert: Callable[[Any], StateFunction | None] = _nothing  # `(state, goal) -> action`, which handles its object
    near_its_object: Callable[[Any], AbstractContextManager[Any]] = _as_it_is  # for a reset, where no search gets there
    ends_only_at_its_goal: bool = False  # so it can be stepped on, toward another goal

    # Snapshots.
    quiet: Callable[[Any], AbstractContextManager[Any]] = _as_it_is  # while more envs like this one are made
    prepare: Callable[[Any], None] = _nothing  # before an episode begins
    save: Callable[[Any], Any] | None = None  # as plain data, what the attributes don't hold
    load: Callable[[Any, Any], None] = _nothing
    settle: Callable[[Any, set[str]], None] = _nothing  # after `load`, given the names in the user's own code
    skips: Callable[[str], bool] = lambda name: False  # attributes that `save` covers, or that no step changes
    replays: bool = False  # its simulator can't be saved, and a reset renews all that its own code holds
    observe: Callable[[Any], Any] = _nothing  # the present observation, with no side effect
    variant: Callable[[Any], str | None] = _nothing  # tells apart envs of one class and equal arguments
    muted: Callable[[Any], AbstractContextManager[Any]] | None = None  # steps skip all but the physics

    # Chance and time.
    seeded: Callable[[Any, int], AbstractContextManager[Any]] = _as_it_is  # for a reset that ignores its seed
    generators: Callable[[Any], list[Any]] = lambda env: []  # in what it skips, if its steps draw from them
    noise: Callable[[Any], Any] = _nothing  # changes when steps draw from a generator that isn't NumPy's
    redraw: Callable[[Any, int], None] = _nothing  # reseeds that generator
    time_limit: Callable[[Any], int | None] = _nothing  # one that the env keeps itself
    has_run_out: Callable[[Any], bool] = lambda env: False  # where its step doesn't report that limit
    unlimited: Callable[[Any], AbstractContextManager[Any]] = _as_it_is  # for one step, which that limit can't end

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
    # From an id and the user's arguments, those without which two envs made from it would differ.
    seeding: Callable[[str, Mapping[str, Any]], Mapping[str, Any]] = lambda env_id, kwargs: kwargs
    functions: Mapping[str, StateFunction] = {}  # of its task, which a stored log gets back
