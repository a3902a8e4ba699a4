"""Telling a number that we chose from one that the user gave."""


class Suggested(int):
    """A default. It gives way to what the model or the env needs, where the user's own number would be refused."""


def is_given(number: int | None) -> bool:
    return number is not None and not isinstance(number, Suggested)


def rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
