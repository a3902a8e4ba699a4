"""How an option is declared. `options.py` has the declarations."""

from collections.abc import Callable, Mapping
from dataclasses import field
from enum import Flag, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.snapshots.bytecode import code_label

Check: TypeAlias = Callable[[str, Any], Any]
"""Takes an option's name and a value that isn't None. It raises, or returns the value to use."""


class Topic(Flag):
    """The part of the work that an option bears on. A study takes the options of the parts that it has."""

    ENV = auto()
    CONTEXTS = auto()
    PROFILE = auto()
    EPISODES = auto()
    PLANNING = auto()
    CONTROLS = auto()
    YARDSTICK = auto()
    STATISTICS = auto()
    WAITING = auto()
    WORK = auto()  # where and how it is done, which changes no result


class Option(NamedTuple):
    topics: Topic
    help: str
    check: Check | None


def option(default: Any, topics: Topic, help: str, check: Check | None = None) -> Any:
    return field(default=default, metadata={"option": Option(topics, help, check)})


def count(most: int, fewest: int = 1) -> Check:
    def check(name: str, value: Any) -> int:
        whole = require_count(name, value, most, fewest)
        return value if isinstance(value, Suggested) else whole

    return check


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        require_choice(f"value of {name}:", value, choices)
        return value

    return check


def function_of(arguments: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not callable(value):
            raise WamprobeError(f"{name} must be a function of {arguments}: {value!r}")
        return value

    return check


def true_or_false(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise WamprobeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def name_of(function: Any) -> str:
    """Empty for None. Lambdas share a name, so theirs ends in a checksum of their code."""
    name = "" if function is None else getattr(function, "__name__", type(function).__name__)
    return "lambda " + code_label("", function.__code__).rpartition("#")[2] if name == "<lambda>" else str(name)


def as_plain_data(value: Any) -> Any:
    """For a stored record, in which a function or another object goes by its name."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_plain_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(as_plain_data, value))
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value) if abs(value) < 2**63 else str(value)
    return value if value is None or isinstance(value, float | str) else name_of(value)
