"""Is the model fed the wrong thing? A repair is fitted on some contexts, and confirmed on others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, product
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import MixedBox, bounds
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.experiments.causes.mismatch import Comparison
from wamprobe_gym.experiments.causes.repair import FRAME_FLIPS, Repair
from wamprobe_gym.logs.branch_log import BranchLog
from wamprobe_gym.models.valuation import Valuation
from wamprobe_gym.models.witnesses import ModelCache

# Each part of a repair must leave at most this share of the error; and the whole repair, on new contexts, this.
_WORTHWHILE, _CONFIRMED = 0.8, 0.5
# A model that is merely inaccurate can lose half its error to a repair, but seldom more than this leaves.
_COMPLETE = 0.2
_EXACT = 1e-4
# A few contexts leave some noise in a share of pairs, and in a cosine.
_CLEAR = {"disorder": 0.15, "misalignment": 0.3}


def _with(values: tuple[Any, ...], changes: dict[int, Any]) -> tuple[Any, ...]:
    return tuple(changes.get(index, value) for index, value in enumerate(values))


def _other_signs(repair: Repair) -> Iterator[Repair]:
    if repair.first_label is None:
        yield replace(repair, scale=tuple(-each for each in repair.scale))
        yield from (replace(repair, scale=_with(repair.scale, {i: -each})) for i, each in enumerate(repair.scale))


def _other_orders(repair: Repair) -> Iterator[Repair]:
    """Two places trade their actions, with either sign."""
    signs = list(product((1, -1), repeat=2)) if repair.first_label is None else [(1, 1)]
    for (i, j), (first, second) in product(combinations(range(len(repair.order)), 2), signs):
        order = _with(repair.order, {i: repair.order[j], j: repair.order[i]})
        yield replace(
            repair, order=order, scale=_with(repair.scale, {i: first * repair.scale[i], j: second * repair.scale[j]})
        )


def _other_shifts(repair: Repair) -> Iterator[Repair]:
    yield from (replace(repair, shift=shift) for shift in (1, -1))


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}") + 0.0


class _Search:
    """Greedy, one kind of fault at a time. A model that is merely inaccurate gains little from any."""

    def __init__(self, compare: Comparison, tries: int) -> None:
        self._compare, self._tries = compare, tries

    def error(self, repair: Repair) -> float:
        return self._compare(repair).error

    def better(self, present: Repair, other: Repair) -> Repair:
        return (
            other if self.error(present) > _EXACT and self.error(other) < _WORTHWHILE * self.error(present) else present
        )

    def descended(
        self, repair: Repair, neighbours: Callable[[Repair], Iterable[Repair]], measure: Callable[[Repair], float]
    ) -> Repair:
        left = self._tries
        while left and measure(repair) > _EXACT:
            others = list(neighbours(repair))[:left]
            left -= len(others)
            if not others or measure(best := min(others, key=measure)) >= 0.95 * measure(repair):
                break
            repair = best
        return repair

    def aligned(self, repair: Repair) -> Repair:
        """By direction alone, since shrinking a wrong response would lower the error as well."""
        for neighbours in (_other_signs, _other_orders, _other_signs, _other_shifts):
            repair = self.descended(repair, neighbours, lambda each: self._compare(each).misalignment)
        return repair

    def rescaled(self, repair: Repair, places: Sequence[int], half_range: Array) -> Repair:
        """With one more factor and one more offset on the actions at `places`."""
        from scipy.optimize import minimize

        def changed(point: Array) -> Repair:
            scale = {i: repair.scale[i] * 2 ** float(np.clip(point[0], -20, 20)) for i in places}
            offset = {
                i: (repair.offset[i] / repair.scale[i] + float(point[1] * half_range[i])) * scale[i] for i in places
            }
            return replace(repair, scale=_with(repair.scale, scale), offset=_with(repair.offset, offset))

        def error(point: Array) -> float:
            return min(self.error(changed(point)), 1e30)

        start = min((np.array([power, 0.0]) for power in (0, -1, 1, -2, 2, -4, 4, -6, 6)), key=error)
        settings = {"maxfev": self._tries * len(places) // len(repair.order), "xatol": 2e-3, "fatol": 1e-3}
        simplex = start + np.array([[0, 0], [0.5, 0], [0, 0.5]])
        found = changed(minimize(error, start, method="Nelder-Mead", options=settings | {"initial_simplex": simplex}).x)
        offsets = (
            _rounded(offset) * (abs(offset) > 0.03 * abs(scale) * half) + 0.0
            for offset, scale, half in zip(found.offset, found.scale, half_range.tolist(), strict=True)
        )
        return replace(found, scale=tuple(map(_rounded, found.scale)), offset=tuple(offsets))

    def simplified(self, repair: Repair) -> Repair:
        """Without the parts that do next to nothing."""
        plain, limit = Repair.none(len(repair.order), repair.first_label), 1.1 * self.error(repair) + _EXACT
        parts = {
            "offset": plain.offset,
            "scale": tuple(map(float, np.sign(repair.scale))),
            "order": plain.order,
            "shift": 0,
        }
        rounder = {name: tuple(_rounded(each, 1) for each in getattr(repair, name)) for name in ("scale", "offset")}
        repair = min(replace(repair, **rounder), repair, key=self.error)  # type: ignore[arg-type]
        for name, value in (*parts.items(), ("scale", plain.scale)):
            simpler = replace(repair, **{name: value})  # type: ignore[arg-type]
            repair = simpler if self.error(simpler) <= limit else repair
        return repair


def _fitted(search: _Search, model: Model, space: Any) -> Repair:
    discrete = isinstance(space, spaces.Discrete)
    repair = Repair.none(int(space.n), int(space.start)) if discrete else Repair.none(space.shape[0], None)
    sees = bool({"frames", "goal_image"} & set(model.capabilities.inputs))
    sides = [[name] for name, has in (("flips_in", sees), ("flips_out", "frames" in model.capabilities.outputs)) if has]
    sides += [["flips_in", "flips_out"]] * (len(sides) == 2)
    flips = [chosen for count in (1, 2, 3) for chosen in combinations(FRAME_FLIPS, count)]
    flipped = [replace(repair, **dict.fromkeys(side, chosen)) for chosen in flips for side in sides]  # type: ignore[arg-type]
    # In a symmetric scene, mirrored frames all but make up for a negated action. So the actions get a try alone too.
    starts = dict.fromkeys([repair, search.better(repair, min(flipped, key=search.error, default=repair))])
    return reduce(search.better, (_with_actions_fitted(search, each, space) for each in starts))


def _with_actions_fitted(search: _Search, repair: Repair, space: Any) -> Repair:
    # Of several choices at once, only the timing is looked into.
    aligned = repair if isinstance(space, spaces.MultiDiscrete | MixedBox) else search.aligned(repair)
    if type(space) is not MixedBox and isinstance(space, spaces.Box) and search.error(aligned) > _EXACT:
        half_range, places = np.ptp(bounds(space), axis=0) / 2, range(len(repair.order))
        apart = aligned = search.better(aligned, search.rescaled(aligned, places, half_range))
        for place in places if len(places) > 1 and search.error(aligned) > _EXACT else ():
            apart = min(apart, search.rescaled(apart, [place], half_range), key=search.error)
        aligned = search.better(aligned, apart)
    repair = search.better(repair, aligned)
    return search.simplified(search.better(repair, min(_other_shifts(repair), key=search.error)))


class ConfirmedRepair(NamedTuple):
    repair: Repair
    fitted_on: int  # contexts
    checked_on: int
    removed: float  # the share of the error, on those
    is_partial: bool
    measure: Literal["error", "misalignment", "disorder"] = "error"
    on_futures: bool = True  # False if only its values could be judged, which other faults spoil too


def _simplest_best(fit: Comparison, plain: Repair, measure: str) -> Repair:
    """Of the orders, signs, shifts and flips that were tried."""
    found = {each: getattr(own, measure) for each, own in fit.known.items() if each.only_relabels}
    least = min((each for each in found.values() if math.isfinite(each)), default=0.0)
    good = (each for each, own in found.items() if own <= least + _CLEAR[measure] / 2)
    return min(good, key=lambda each: (each.parts, len(each.flips_in + each.flips_out), found[each]), default=plain)


def _of_a_weak_model(fit: Comparison, confirm: Comparison, plain: Repair) -> tuple[Repair, Any] | None:
    """A weak predictor, a noisy encoder or a moving camera leaves so much error that no repair halves it.

    The right one still turns the model's effects toward the true ones, or mends its choices.
    """

    def nearer_by(repair: Repair) -> float:
        return min(half(plain).misalignment - half(repair).misalignment for half in (fit, confirm))

    if nearer_by(repair := _simplest_best(fit, plain, "misalignment")) >= _CLEAR["misalignment"]:
        return repair, "misalignment"
    before, after = confirm(plain).disorder, confirm(repair := _simplest_best(fit, plain, "disorder")).disorder
    # Negated actions also make up for a value that is upside down, but they turn its futures away from the truth.
    if after <= min(_CONFIRMED * before, before - _CLEAR["disorder"]) and nearer_by(repair) > 0:
        return repair, "disorder"
    return None


def find_repair(
    model: Model,
    log: BranchLog,
    simulator: Simulator,
    cache: ModelCache | None = None,
    valuation: Valuation | None = None,
    *,
    has_own_code: bool = False,
) -> ConfirmedRepair | None:
    half = len(log) // 2
    fit, confirm = (
        Comparison(model, part, simulator, cache, valuation, has_own_code=has_own_code)
        for part in (log[:half], log[half:])
    )
    repair = _fitted(_Search(fit, 24 if log.task.costly else 90), model, log.action_space)
    plain = Repair.none(len(repair.order), repair.first_label)
    before, after = confirm(plain).error, confirm(repair).error
    if _EXACT < before < math.inf and after <= _CONFIRMED * before:
        removed, is_partial = 1 - after / before, after > _COMPLETE * before
        return ConfirmedRepair(repair, half, len(log) - half, removed, is_partial, on_futures=fit.has_futures)
    # By its values alone, a weak model with negated actions looks like one whose value is upside down.
    if not (fit.has_futures and math.isfinite(before)) or (found := _of_a_weak_model(fit, confirm, plain)) is None:
        return None
    repair, measure = found
    removed = 1 - getattr(confirm(repair), measure) / getattr(confirm(plain), measure)
    return ConfirmedRepair(repair, half, len(log) - half, removed, is_partial=True, measure=measure)
