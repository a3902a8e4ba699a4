"""Telling a model that doesn't take some question from one that has stopped working."""

from collections.abc import Callable
from typing import TypeVar

from wamprobe_gym.core.errors import ModelError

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
