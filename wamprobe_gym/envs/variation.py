"""Changed physics and looks: each factor has a value, or a range that every episode draws from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_choice

PHYSICS, APPEARANCE = "physics", "appearance"


class Factor(NamedTuple):
    kind: str  # the env's argument that takes it
    default: Any  # a number, or three
    lowest: float
    highest: float
    trials: tuple[Any, ...] = ()  # the values that a robustness study tries unless it is given others
    whole: bool = False

    @property
    def is_colour(self) -> bool:
        return self.whole and np.ndim(self.default) == 1

    @property
    def choices(self) -> str:
        kind = "whole number" if self.whole else "number"
        one = f"three {kind}s" if np.ndim(self.default) else f"a {kind}"
        named = ", or a colour's name" * self.is_colour
        return f"{one} from {self.lowest:g} to {self.highest:g}{named}; or a range, as a pair of those, lowest first"


def colour(default: Sequence[int], *trials: str) -> Factor:
    return Factor(APPEARANCE, default, 0, 255, trials, whole=True)


def _numbers(given: Any, factor: Factor) -> Any:
    if isinstance(given, str) and factor.is_colour:
        from PIL import ImageColor

        return ImageColor.getrgb(given)
    return [_numbers(part, factor) for part in given] if isinstance(given, list | tuple) and len(given) == 2 else given


def _span(name: str, given: Any, factor: Factor) -> Array:
    """`[2, ...]`: both ends, which are the same for a value."""
    with suppress(ValueError, TypeError):
        numbers, shape = np.array(_numbers(given, factor)), np.shape(factor.default)
        if numbers.dtype.kind in "iuf" and numbers.shape in (shape, (2, *shape)):
            span = np.broadcast_to(numbers, (2, *shape)) + np.zeros(1)
            is_within = ((factor.lowest <= span) & (span <= factor.highest)).all()
            # Ones and zeros in floating point are meant on a scale of 0 to 1.
            is_within &= not (factor.is_colour and numbers.dtype.kind == "f" and numbers.max() == 1)
            # A range of colours may fall in one channel as it rises in another.
            if is_within and (shape or span[0] <= span[1]) and not (factor.whole and (span % 1).any()):
                return np.asarray(span)
    raise WamprobeError(
        f"{name} must be {factor.choices}. Its default is {factor.default}, and {given!r:.80} was given"
    )


def _spelled(value: Array) -> str:
    numbers = ", ".join(repr(number).removesuffix(".0") for number in np.ravel(value).tolist())
    return f"({numbers})" if value.ndim else numbers


class Variation:
    """How an env differs from its defaults."""

    def __init__(self, factors: Mapping[str, Factor], physics: Any = None, appearance: Any = None) -> None:
        self.factors, self._spans = factors, {}
        for kind, given in ((PHYSICS, physics), (APPEARANCE, appearance)):
            known = [name for name, factor in factors.items() if factor.kind == kind]
            if not isinstance(given, Mapping | None):
                raise WamprobeError(f"{kind} must be a dict with any of {', '.join(known)}; not {given!r:.80}")
            for name, value in (given or {}).items():
                require_choice(f"factor of this task's {kind}:", name, known)
                if ((span := _span(name, value, factors[name])) != factors[name].default).any():
                    self._spans[name] = span

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    @property
    def text(self) -> str:
        """The same for equal variations, however they were spelled; empty for the defaults."""
        return ", ".join(
            f"{name}={' to '.join(dict.fromkeys(map(_spelled, self._spans[name])))}" for name in sorted(self._spans)
        )

    @property
    def settings(self) -> dict[str, str]:
        """For snapshots. Those of an unchanged env stay as they were in 0.1.0."""
        return {"variation": self.text} if self._spans else {}

    @property
    def has_ranges(self) -> bool:
        return any((low != high).any() for low, high in self._spans.values())

    def highest(self, name: str) -> float:
        return float(self._spans[name][1] if name in self else self.factors[name].default)

    def _at(self, name: str, share: Array) -> Array:
        (low, high), factor = self._spans[name], self.factors[name]
        if factor.whole and not low.ndim:
            return np.asarray(low + share * (high - low + 1)).astype(int)
        values = low + np.multiply.outer(share, high - low)
        return np.asarray(values.round().astype(int) if factor.whole else values)

    def typical(self) -> dict[str, Any]:
        """The changed factors, each in the middle of its range."""
        return {name: self._at(name, np.array(0.5)).tolist() for name in self._spans}

    def drawn(self, keys: Array) -> dict[str, Array]:
        """The changed factors of the episodes with these keys. No generator is used, so the starts stay as they are."""
        return {name: self._at(name, seeding.uniform(seeding.derive(keys, name), 1)[:, 0]) for name in self._spans}

    def drawn_for(self, key: int) -> dict[str, Any]:
        return {name: values[0].tolist() for name, values in self.drawn(np.array([key])).items()}


def variation_of(base: Any) -> Variation | None:
    found = getattr(base, "_variation", None)
    return found if isinstance(found, Variation) else None
