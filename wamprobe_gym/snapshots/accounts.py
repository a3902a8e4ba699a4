"""What of an env or a wrapper is accounted for by its hooks or its family, and what is left to the walk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import gymnasium as gym

from wamprobe_gym.envs.families import family_of
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.snapshots.bytecode import Reading, methods_of, names_in, reading_of_class
from wamprobe_gym.snapshots.generators import is_generator, put_generator, state_of
from wamprobe_gym.snapshots.kinds import Items
from wamprobe_gym.snapshots.packages import is_known, is_users
from wamprobe_gym.storage.packing import is_plain, pack, unpack

Purpose = Literal["snapshot", "carried", "everything"]
""""carried" is what a reset might not renew. "everything" also looks past the user's hooks, and is never put back."""

_SETUP = frozenset(
    {
        *("spec", "metadata", "render_mode", "_metadata", "_cached_spec", "_saved_kwargs", "_ezpickle_args"),
        *("_ezpickle_kwargs", "action_space", "observation_space", "_action_space", "_observation_space"),
        *("task_spec", "_snapshot_settings"),
    }
)
_CHANCE = frozenset({"_np_random", "_np_random_seed"})


def has_hooks(layer: Any) -> bool:
    return hasattr(type(layer), "snapshot_state") and hasattr(type(layer), "restore_state")


def _names_of(classes: Any) -> set[str]:
    return names_in(function for functions in methods_of(classes).values() for function in functions)


@dataclass(eq=False)
class Account:
    """For one class of env."""

    family: Family
    has_hooks: bool
    reading: Reading  # of the user's code in it, other than what its hooks speak for
    skipped: set[str]
    walked: set[str]  # the rest are decided by their values
    vouches: bool  # for any object that isn't plain data, unless a subclass names it
    saves: bool
    own_generator: bool  # `np_random` is kept elsewhere than Gymnasium keeps it

    def skips(self, name: str, value: Any) -> bool:
        if name in self.skipped or self.family.skips(name):
            self.skipped.add(name)
            return True
        if name in self.reading.drawing:
            held = next(iter(value), None) if isinstance(value, list | tuple) else value
            held = next(iter(held.values()), None) if isinstance(held, dict) else held
            return value is None or not (
                is_plain(held) or is_generator(held) or is_users(type(held), self.reading.packages)
            )
        if self.vouches and name not in self.reading.names and name not in _CHANCE:
            return not is_plain(value)
        self.walked.add(name)
        return False

    def assign(self, env: Any, attributes: dict[str, Any]) -> None:
        present, skipped = vars(env), self.skipped
        present.update(attributes)
        for name in [name for name in present if name not in attributes and name not in skipped]:
            if name not in self.reading.drawing and not self.skips(name, present[name]):
                del present[name]

    def read(self, env: Any) -> Items:
        save: Callable[[Any], Any] | None = type(env).snapshot_state if self.has_hooks else self.family.save
        # Packed, so that neither the env nor a restore can change it later.
        return [save and pack(save(env)), state_of(env.np_random) if self.own_generator else None]

    def fill(self, env: Any, items: Items) -> None:
        if items and self.has_hooks:
            env.restore_state(unpack(items[0]))
        elif items and items[0] is not None:
            self.family.load(env, unpack(items[0]))
            self.family.settle(env, self.reading.names)
        if items and items[1] is not None:
            put_generator(env, items[1])


@lru_cache(512)
def account_for(kind: type, family: Family, packages: frozenset[str], purpose: Purpose) -> Account:
    is_wrapper = issubclass(kind, gym.Wrapper)
    author = next((each for each in kind.__mro__ if "snapshot_state" in vars(each)), None)
    author = author if hasattr(kind, "restore_state") else None
    is_registered = family.save is not None and family.is_registered
    if purpose == "everything":
        author, is_registered = author if author and is_known(author) else None, False
    skipped = set(_SETUP | {"env"} if is_wrapper else _SETUP)
    if issubclass(kind, gym.wrappers.FrameStackObservation):
        skipped.add("stacked_obs")  # scratch space, which it fills from its queue
    if author is not None:
        skipped |= _names_of(author.__mro__) - _CHANCE
    elif family.replays or (purpose == "carried" and family.save is not None):
        skipped |= _names_of(filter(is_known, kind.__mro__)) - _CHANCE
    own_generator = not is_wrapper and kind.np_random is not gym.Env.np_random  # type: ignore[attr-defined]
    return Account(
        family,
        author is not None,
        reading_of_class(kind, packages, kind if is_registered else author or object),
        skipped,
        set(),
        vouches=author is not None or is_registered,
        saves=purpose == "snapshot" and (author is not None or family.save is not None or own_generator),
        own_generator=own_generator,
    )


def account_of(env: Any, packages: frozenset[str], purpose: Purpose) -> Account:
    return account_for(env.__class__, family_of(env), packages, purpose)
