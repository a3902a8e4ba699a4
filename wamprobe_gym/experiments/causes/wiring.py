"""Is the model fed the wrong thing? A repair is fitted on some contexts, and confirmed on others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import MixedBox, bounds
from wamprobe_gym.core.arrays import Array, length, map_nest
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Futures, Simulator
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.experiments.causes.refusals import answer_or_refusal
from wamprobe_gym.experiments.causes.repair import FRAME_FLIPS, Repair, Repaired
from wamprobe_gym.logs.branch_log import BranchLog, situations_of
from wamprobe_gym.models.distances import at_all_scales
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures
from wamprobe_gym.models.runner import ModelRunner, inputs_read
from wamprobe_gym.models.staged import ModelInputs, encodes_the_past
from wamprobe_gym.models.witnesses import ModelCache

# Each part of a repair must leave at most this share of the error; and the whole repair, on new contexts, this.
_WORTHWHILE, _CONFIRMED = 0.8, 0.5
# A model that is merely inaccurate can lose half its error to a repair, but seldom more than this leaves.
_COMPLETE = 0.2
_EXACT = 1e-4


class Mismatch(NamedTuple):
    error: float  # in units of how far the true branches lie apart
    misalignment: float  # 1 − the cosine between predicted and true effects, which no scale changes


class _Comparison:
    """One model against the true branches of some contexts, under any repair."""

    def __init__(
        self, model: Model, log: BranchLog, simulator: Simulator, cache: ModelCache | None, *, has_own_code: bool
    ) -> None:
        self._cache, self._has_own_code = cache, has_own_code
        self._model, self._log, self._situations = model, log, situations_of(log, simulator)
        self._seeds = seeding.seeds(seeding.derive(seeding.text_keys(log.ids), "wiring"), 1)
        self._known: dict[Repair, Mismatch] = {}
        self._inputs: ModelInputs | None = None

    def _last_inputs(self, reads: tuple[str, ...]) -> ModelInputs:
        if self._inputs is None:
            log, situations = self._log, self._situations
            futures = Futures(log.states, log.all_rewards[:, 0], log.all_terminated[:, 0])
            if "observations" in reads:
                futures = situations.require_simulator("encoding").rollout(log.starts, log.actions, observe=True)
            view, last = view_of(self._model.capabilities), np.array([log.actions.shape[2] - 1])
            shown = inputs_of_futures(situations, reads, view, log.actions, futures, last)
            self._inputs = map_nest(lambda path: path[:, :, 0], shown)
        return self._inputs

    @cached_property
    def _true_frames_at_all_scales(self) -> Array:
        return at_all_scales(self._last_inputs(("frames",))["frames"].astype(np.float32))

    def _sides(self, runner: Repaired) -> tuple[Array, Array]:
        """What it predicts and the truth, `[N, K, ...]`, in the most telling output that it has."""
        log, skip = self._log, runner.capabilities.frame_skip
        outputs = {name: array[:, 0] for name, array in runner.predict(log.actions, self._seeds).items()}
        if "states" in outputs:
            true = log.all_states.mean(axis=1)[:, :, skip - 1 :: skip]
            error = difference(log.task, outputs["states"], true) * ~log.all_terminated[:, 0, :, skip - 1 :: skip, None]
            fields = list(whole_state(log.task, flags=False) or whole_state(log.task))
            return (true + error)[..., fields], true[..., fields]
        if "frames" in outputs:
            # Pixel by pixel, a thing that is drawn a little off is as wrong as one that went the other way.
            return at_all_scales(outputs["frames"][:, :, -1].astype(np.float32)), self._true_frames_at_all_scales
        # A belief also holds the actions that it was told of, so it agrees with itself under any wiring.
        if "latents" in outputs and not (encodes_the_past(self._model) or self._has_own_code):
            return outputs["latents"][:, :, -1], runner.encode(self._last_inputs(inputs_read(self._model)), 2)
        from scipy.stats import rankdata

        values = outputs["scores"] if "scores" in outputs else outputs["rewards"].sum(axis=-1)
        return rankdata(values, axis=1), rankdata(log.all_returns.mean(axis=1), axis=1)

    def _mismatch(self, repair: Repair) -> Mismatch:
        def asked(repair: Repair) -> tuple[Array, Array]:
            return self._sides(Repaired(self._model, self._situations, repair=repair, cache=self._cache))

        def as_usual() -> None:
            runner = ModelRunner(self._model, self._situations, allow_non_finite=True)
            runner.predict(self._log.actions, self._seeds)

        if isinstance(sides := answer_or_refusal(partial(asked, repair), as_usual), ModelError):
            return Mismatch(math.inf, math.inf)
        ours, theirs = (side.reshape(*side.shape[:2], -1).astype(np.float64) for side in sides)
        effects, true_effects = (side - side.mean(axis=1, keepdims=True) for side in (ours, theirs))
        if not (spread := float(length(true_effects).mean())):
            return Mismatch(math.inf, math.inf)
        cosine = np.vdot(effects, true_effects) / (np.linalg.norm(effects) * np.linalg.norm(true_effects) or 1.0)
        return Mismatch(float(length(ours - theirs).mean()) / spread, 1 - float(cosine))

    def __call__(self, repair: Repair) -> Mismatch:
        if repair not in self._known:
            self._known[repair] = self._mismatch(repair)
        return self._known[repair]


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

    def __init__(self, compare: _Comparison, tries: int) -> None:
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
    return min((_with_actions_fitted(search, each, space) for each in starts), key=search.error)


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


def find_repair(
    model: Model, log: BranchLog, simulator: Simulator, cache: ModelCache | None = None, *, has_own_code: bool = False
) -> ConfirmedRepair | None:
    half = len(log) // 2
    fit, confirm = (
        _Comparison(model, part, simulator, cache, has_own_code=has_own_code) for part in (log[:half], log[half:])
    )
    repair = _fitted(_Search(fit, 24 if log.task.costly else 90), model, log.action_space)
    before, after = (confirm(each).error for each in (Repair.none(len(repair.order), repair.first_label), repair))
    if not (_EXACT < before < math.inf and after <= _CONFIRMED * before):
        return None
    return ConfirmedRepair(repair, half, len(log) - half, 1 - after / before, is_partial=after > _COMPLETE * before)
