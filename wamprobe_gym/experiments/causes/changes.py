"""The changes that a diagnosis tries on one model."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from wamprobe_gym.control.agent import AgentParts
from wamprobe_gym.control.controller import Controller, Swap
from wamprobe_gym.control.planner_choice import budget_of, with_budget
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.suite import Suite
from wamprobe_gym.experiments.causes.distances import RankedDistances, ranked_distances
from wamprobe_gym.experiments.causes.mismatch import agreement
from wamprobe_gym.experiments.causes.refusals import answer_or_refusal
from wamprobe_gym.experiments.causes.repair import Repaired
from wamprobe_gym.experiments.causes.swaps import Negated, Reading, TrueFutures, UnderTaskScore
from wamprobe_gym.experiments.causes.wiring import find_repair
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.logs.branch_log import BranchLog, situations_of
from wamprobe_gym.models.distances import NamedDistance
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.staged import can_follow
from wamprobe_gym.models.true_steps import TrueParts
from wamprobe_gym.models.valuation import FrameDistance, Valuation, predicted_values, value_basis
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.planners import CEM, MPPI, RandomShooting
from wamprobe_gym.planners.sampling import MAX_SAMPLES
from wamprobe_gym.records.diagnosis import CauseName
from wamprobe_gym.records.parts import Fact, fact
from wamprobe_gym.simulation.stepping import SteppingSimulator

_AGREEING, _BETTER_THAN_CHANCE = 0.8, 0.7


class Change(NamedTuple):
    cause: CauseName
    what: Fact
    after: Entrant
    before: Entrant | None = None  # None for the model as it is
    is_broad: bool = False  # says less than the other changes of its cause
    is_partial: bool = False  # a repair that leaves much of the error
    part: str = ""  # of an agent


class Unavailable(NamedTuple):
    cause: CauseName
    reason: str
    explains: bool = False  # whether it says why no single cause could be named


def _with_candidates(controller: Controller, candidates: int) -> Entrant:
    return Entrant(replace(controller, planner=with_budget(controller.planner, candidates)))


def stronger_searches(controller: Controller, usual: Controller) -> Iterator[Change]:
    """`usual` has the planner that a diagnosis takes when it is given none."""
    if now := budget_of(controller.planner):
        draws_its_own = isinstance(controller.planner, CEM | MPPI | RandomShooting)
        more = min(max(4 * now, (budget_of(usual.planner) or 0) * draws_its_own), MAX_SAMPLES)
        yield Change("search", fact("more candidates", now=more, before=now), _with_candidates(controller, more))
    differs = (controller.planner, controller.horizon) != (usual.planner, usual.horizon)
    if differs and not (
        usual.horizon % controller.model.capabilities.frame_skip or controller.model.capabilities.heads
    ):
        other = replace(
            controller, planner=usual.planner, horizon=usual.horizon, prefix=min(controller.prefix, usual.horizon)
        )
        what = fact("usual planner", planner=type(usual.planner).__name__, horizon=usual.horizon)
        yield Change("search", what, Entrant(other), is_broad=True)


def weaker_searches(controller: Controller) -> Iterator[Change | Unavailable]:
    if (now := budget_of(controller.planner)) is None:
        yield Unavailable("search", "the planner has no `samples` field to raise or lower")
        return
    fewest = 4 if isinstance(controller.planner, CEM | MPPI | RandomShooting) else 2
    for fewer in dict.fromkeys(max(now // part, fewest) for part in (4, 16)) if now > fewest else ():
        yield Change("search", fact("fewer candidates", now=fewer, before=now), _with_candidates(controller, fewer))


def more_replanning(controller: Controller) -> Iterator[Change]:
    if controller.prefix > 1:
        prefix = max(controller.prefix // 4, 1) if controller.task.costly else 1
        what = fact("more replanning", now=prefix, before=controller.prefix)
        yield Change("horizon", what, Entrant(replace(controller, prefix=prefix)))


def shorter_plans(controller: Controller) -> Iterator[Change | Unavailable]:
    strides = controller.horizon // (skip := controller.model.capabilities.frame_skip)
    lengths = sorted({length for length in (strides // 2, strides // 4, 2, 1) if 0 < length < strides}, reverse=True)
    if not lengths and controller.prefix == 1:
        yield Unavailable("horizon", "plans are as short, and replanning as frequent, as they can be")
    for horizon in (length * skip for length in lengths):
        shorter = replace(controller, horizon=horizon, prefix=min(controller.prefix, horizon))
        yield Change("horizon", fact("shorter plans", now=horizon, before=controller.horizon), Entrant(shorter))


def _in_phase(suite: Suite, phase: str, situations: Situations) -> Array:
    assert suite.phase_of is not None
    return np.asarray(suite.phase_of(situations.starts.state, situations.starts.scene_goal) == phase)


@dataclass
class PossibleChanges:
    """For one model that falls short."""

    controller: Controller
    oracle: Entrant
    usual: Controller
    simulator: Simulator
    log: Callable[[], BranchLog]
    resembles_truth: bool  # whether its futures mostly match the right branch in open loop
    planner_is_weak: bool  # whether the oracle fails under it too
    has_own_code: bool  # its imagined latents are no predictions of its encodings
    encoder_fails: bool
    ignores_actions: bool
    cache: ModelCache | None  # for the many small answers that a repair is fitted on

    def __post_init__(self) -> None:
        self._basis = value_basis(self.controller.model.capabilities, self.controller.task)
        self._true_futures = partial(TrueFutures, valuation=self.controller.valuation)

    def _swapped(self, name: str, runner: Callable[..., ModelRunner]) -> Entrant:
        # A planner that goes step by step gets its true futures another way. It can't have them only in part.
        is_true = (
            isinstance(runner, partial) and runner.func is TrueFutures and not {"where", "fields"} & {*runner.keywords}
        )
        return Entrant(replace(self.controller, swap=Swap(name, runner, AgentParts(TrueParts(futures=is_true)))))

    def with_true_futures(self) -> Callable[..., ModelRunner]:
        return self._true_futures

    def _valuer(self, runner_type: Callable[..., ModelRunner]) -> Callable[[Valuation], Array]:
        """Of values `[N, K]` on the log, when the model is asked in this way."""
        log = self.log()
        runner = runner_type(self.controller.model, situations_of(log, self.simulator), allow_non_finite=True)
        outputs = runner.predict(log.actions, seeding.seeds(seeding.text_keys(log.ids), 1))
        return lambda valuation: predicted_values(runner, outputs, valuation)[:, 0, :, -1]

    def _values(self, runner_type: Callable[..., ModelRunner]) -> Array:
        return self._valuer(runner_type)(self.controller.valuation)

    def _agreement(self, values: Array, reference: Array) -> float:
        return agreement(values, reference, self.controller.task.resolution["returns"])

    def wiring(self) -> Change | Unavailable:
        model = self.controller.model
        valuation = None if model.capabilities.heads else self.controller.valuation
        found = find_repair(model, self.log(), self.simulator, self.cache, valuation, has_own_code=self.has_own_code)
        if found is None:
            return Unavailable(
                "wiring", "no repair of its actions, timing or frames halves its error, so none was played"
            )
        what = fact(
            "partial repair" if found.is_partial else "repair", **found._asdict() | {"repair": asdict(found.repair)}
        )
        entrant = self._swapped(repr(found.repair), partial(Repaired, repair=found.repair))
        return Change("wiring", what, entrant, is_partial=found.is_partial)

    def _read_scores(self) -> Unavailable | None:
        """Settle how to have its scores for true futures: in the way that ranks them best."""
        agreements: dict[Reading, float] = {}
        for reading in get_args(Reading):
            asked = partial(self._values, partial(self._true_futures, reading=reading))
            if isinstance(values := answer_or_refusal(asked, partial(self._values, ModelRunner)), ModelError):
                return Unavailable("dynamics", f"it can't be asked for one step from each true state: {values}")
            agreements[reading] = self._agreement(values, self.log().returns)
        best = max(agreements, key=lambda reading: round(agreements[reading], 2))
        self._true_futures = partial(self._true_futures, reading=best)
        if agreements[best] >= _AGREEING:
            return None
        reason = (
            f"even from true states its scores order only {agreements[best]:.0%} of pairs right, so its value or its "
            "single steps are wrong, and scores don't show which"
        )
        return Unavailable("dynamics", reason, explains=True)

    def _whole_dynamics(self) -> Change | Unavailable:
        change = partial(Change, "dynamics", is_broad=True)
        if self._basis == "states":
            is_oracle = (
                self.controller.model.capabilities.frame_skip == 1
                and self.controller.planner is self.oracle.controller.planner
            )
            return change(
                fact("true futures"),
                after=self.oracle if is_oracle else self._swapped("true futures", self._true_futures),
            )
        if self._basis != "goal" and needs_simulator(self.controller.model) and not self.simulator.vectorised:
            return Unavailable("dynamics", "this baseline can't be asked about states that it has no snapshot of")
        if self._basis == "scores" and not can_follow(self.controller.model) and (unreadable := self._read_scores()):
            return unreadable
        return change(
            fact("true futures, own value", basis=self._basis), after=self._swapped("true futures", self._true_futures)
        )

    def _scores_agree_with_task(self) -> bool:
        return self._agreement(self._values(ModelRunner), self._values(UnderTaskScore)) >= _AGREEING

    def _is_upside_down(self) -> bool:
        """Reversed predictions are ranked backward too, so its value must also rank true futures so."""
        if self._basis not in ("scores", "rewards"):
            return False
        if self._agreement(self._values(Negated), self.log().returns) < _BETTER_THAN_CHANCE:
            return False
        true = answer_or_refusal(partial(self._values, self._true_futures), partial(self._values, ModelRunner))
        return not isinstance(true, ModelError) and self._agreement(true, self.log().returns) < 0.5

    def _ranked_distances(self) -> RankedDistances:
        valuation, values = self.controller.valuation, self._valuer(ModelRunner)

        def share(distance: FrameDistance | None) -> float:
            return self._agreement(values(replace(valuation, distance=distance)), self.log().returns)

        return ranked_distances(valuation.distance, share)

    def _dynamics_and_value(self) -> Iterator[Change | Unavailable]:
        """Where only one can be swapped, and it looks sound, the gap that its swap leaves is the other's."""
        task, capabilities = self.controller.task, self.controller.model.capabilities
        skip = capabilities.frame_skip
        if self._basis != "states" and "states" in capabilities.outputs and task.score is not None:
            rescored = self._swapped("task score", UnderTaskScore)
            yield Change("value", fact("task's score", basis=self._basis), rescored)
            if self._basis == "scores" and skip == 1 and self._scores_agree_with_task():
                yield Change("dynamics", fact("true futures, task's score"), self.oracle, rescored, is_broad=True)
            else:
                yield self._whole_dynamics()
            return
        yield (dynamics := self._whole_dynamics())
        if is_upside_down := isinstance(dynamics, Change) and self._is_upside_down():
            yield Change("value", fact("negated value", basis=self._basis), self._swapped("negated", Negated))
        is_by_frames = self._basis == "goal" and "latents" not in capabilities.outputs
        distances = self._ranked_distances()._asdict() if is_by_frames and not self.ignores_actions else {}
        if distances.get("better"):
            valuation = replace(self.controller.valuation, distance=NamedDistance(distances["better"]))
            other = Entrant(replace(self.controller, valuation=valuation))
            yield Change("value", fact("other distance", **distances), other)
        if self._basis == "states":
            yield Unavailable("value", "its futures are valued by the task's score already")
            if skip > 1 and self.resembles_truth and isinstance(dynamics, Change):
                yield Change("horizon", fact("no skip", skip=skip), self.oracle, dynamics.after, is_broad=True)
        elif isinstance(dynamics, Unavailable):
            yield Unavailable("value", "that needs predicted states, and a task with a score function")
        elif self.has_own_code:
            reason = (
                "its imagined latents have a code of their own, so encoded true futures may mean nothing to its heads"
            )
            yield Unavailable("value", reason)
        elif self.resembles_truth:
            what = fact(
                "task's value and no skip" if skip > 1 else "task's value",
                basis=self._basis,
                encoder_fails=self.encoder_fails,
                **distances,
            )
            yield Change("value", what, self.oracle, dynamics.after, is_broad=bool(distances) or is_upside_down)
        else:
            reason = (
                "its futures are wrong in open loop, so if true ones don't rescue it, its value is at fault as well"
            )
            yield Unavailable("value", reason, explains=True)

    def changes(self) -> Iterator[Change | Unavailable]:
        yield self.wiring()
        yield from self._dynamics_and_value()
        for change in stronger_searches(self.controller, self.usual):
            what = fact(change.what.name, **change.what.values, oracle_needs_none=not self.planner_is_weak)
            yield change._replace(what=what)
        yield from weaker_searches(self.controller)
        yield from more_replanning(self.controller)
        yield from shorter_plans(self.controller)

    def places(self) -> Iterator[Change | Unavailable]:
        """Changes that say where the dynamics are wrong."""
        task = self.controller.task
        if isinstance(self.simulator, SteppingSimulator) and self.simulator.family.libraries and not task.costly:
            reason = "each swap for a part would take as long as the oracle; the findings say where it is wrong"
            yield Unavailable("dynamics", reason)
            return
        groups = {name: fields for name, fields in task.groups.items() if len(fields) < len(task.fields)}
        for name in (name for name in groups if name not in task.secondary) if self._basis == "states" else ():
            entrant = self._swapped(f"group {name}", partial(self._true_futures, fields=groups[name]))
            yield Change("dynamics", fact("true group", group=name), entrant)
        if self._basis != "states" or not groups:
            yield Unavailable(
                "dynamics", "a swap for one group needs a state with groups, and a model that is valued by its states"
            )
        suite = next((each for each in task.suites.values() if each.phase_of is not None), None)
        if suite is None:
            yield Unavailable("dynamics", "a swap within one phase needs a task with phases")
            return
        for phase in suite.phases:
            entrant = self._swapped(
                f"phase {phase}", partial(self._true_futures, where=partial(_in_phase, suite, phase))
            )
            yield Change("dynamics", fact("true phase", phase=phase), entrant)
