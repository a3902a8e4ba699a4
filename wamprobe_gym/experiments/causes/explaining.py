"""From the episodes of a diagnosis to a search for each model that falls short."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, cast

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import Outcomes
from wamprobe_gym.control.planner_choice import budget_of, lighter
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.control import ControlTotals
from wamprobe_gym.evaluators.metric import NO_FUTURES, ORACLE
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.causes.agents import AgentCauses
from wamprobe_gym.experiments.causes.ceiling import may_be_held_back, shortfall, stronger_planner
from wamprobe_gym.experiments.causes.changes import Change, PossibleChanges, stronger_searches
from wamprobe_gym.experiments.causes.refusals import play_unless_refused
from wamprobe_gym.experiments.causes.search import CauseFinder
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import Effort
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.imagined_returns import imagined_returns, imagined_rewards
from wamprobe_gym.experiments.known_figures import PERFECT, as_totals
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.logs.branch_log import BranchLog
from wamprobe_gym.models.checks import common_stride
from wamprobe_gym.models.valuation import value_basis
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.recording.plan import PlanPiece, RecordingPlan
from wamprobe_gym.records.diagnosis import CauseSearch, DiagnosisRecord, ImaginedReturn
from wamprobe_gym.records.parts import fact
from wamprobe_gym.records.run import Skip
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.results.run import Run

# In retrieval skill. A frame is easily nearer to another future: models that control well get as little as this.
_RESEMBLES_TRUTH, _FRAMES_RESEMBLE_TRUTH = 0.5, 0.25
_OF_THE_ENCODER = ("collapsed", "blind_encoder")
Found: TypeAlias = tuple[CauseSearch, list[Skip]]


def _with(found: Found, **fields: Any) -> Found:
    return found[0].model_copy(update=fields), found[1]


@dataclass
class Explaining:
    """`run` sums up the episodes that the `played` entrants had, and `profile` is the models' open loop."""

    loop: ClosedLoop
    played: Sequence[Entrant]
    run: Run
    profile: RunSummary
    plan: RecordingPlan  # of the profile
    effort: Effort

    def __post_init__(self) -> None:
        self._found, self._imagined = list[Found](), list[ImaginedReturn]()
        self._at_work: CauseFinder | None = None

    @cached_property
    def _log(self) -> BranchLog:
        piece = PlanPiece(slice(0, self.effort.wiring_contexts), None)
        return replace(self.plan, watches_noise=False).record(piece, self.loop.options.cache)

    @cached_property
    def _usual(self) -> Controller:
        template, stride = self.loop.template, common_stride([each.controller.model for each in self.loop.entrants])
        return Controller.of(
            template.model,
            template.task,
            self.loop.environment.simulator.action_space,
            self.effort.planner,
            stride=stride,
        )

    def _resuming_cache(self, model: Model) -> ModelCache | None:
        own = self.loop.options.cache_of(model, ["profile", self.plan.environment.name])
        return replace(own, named_by=None) if own is not None and own.cache.is_temporary else None

    def _possible_changes(self, entrant: Entrant, *, planner_is_weak: bool) -> PossibleChanges:
        name, profile = entrant.model_id, self.profile
        skills = (
            each for each in profile.intervals if (each.model_id, each.metric) == (name, "branch_retrieval_skill")
        )
        declared = entrant.controller.model.capabilities
        is_on_frames = {"states", "latents"}.isdisjoint(declared.outputs)
        enough = _FRAMES_RESEMBLE_TRUTH if is_on_frames else _RESEMBLES_TRUTH
        found = {each.finding for each in profile.findings if each.model_id == name}
        return PossibleChanges(
            entrant.controller,
            cast(Entrant, self.loop.oracle),
            self._usual,
            self.plan.environment.simulator,
            lambda: self._log,
            resembles_truth=all((each.estimate or 0.0) >= enough for each in skills),
            planner_is_weak=planner_is_weak,
            has_own_code=any(each.has_own_code for each in profile.run.models if each.model_id == name),
            encoder_fails=not found.isdisjoint(_OF_THE_ENCODER),
            # Rewards and scores may follow the actions though the rest doesn't.
            ignores_actions="ignores_action" in found and value_basis(declared, entrant.controller.task) == "goal",
            cache=self._resuming_cache(entrant.controller.model),
        )

    def _finder(self, entrant: Entrant, ceiling: Entrant, outcome: str) -> CauseFinder:
        self._at_work = CauseFinder(self.loop, self.run, entrant, ceiling, outcome, self.effort.stops_early)
        return self._at_work

    def _best_known(self, entrant: Entrant, controls: ControlTotals, outcome: str) -> tuple[str, Entrant]:
        name, totals = controls.yardstick(outcome) or (ORACLE, {})
        if name == ORACLE:
            return name, cast(Entrant, self.loop.oracle)
        return name, Entrant(entrant.controller, outcomes=Outcomes(dict(totals), [], unrepeatable=False))

    @cached_property
    def _stronger_oracle(self) -> Change | None:
        oracle = cast(Entrant, self.loop.oracle)
        return stronger_planner(self.loop, self._usual, oracle, self.loop.controls._replace(known={}))

    def _is_flattered(self, entrant: Entrant, controls: ControlTotals) -> bool:
        last = next((each for each in self._imagined[::-1] if each.model_id == entrant.model_id), None)
        if last is None or not last.is_apart or (best := controls.yardstick("returns")) is None:
            return False
        gap = float(best[1]["returns"].mean() - entrant.totals["returns"].mean())
        return (last.imagined or 0.0) - (last.real or 0.0) > gap / 2

    def _imagine(self) -> None:
        for actor in (each for each in self.played if each.controller.acts_by_policy_head):
            best = (controls := self.loop.controls_for(actor)).yardstick("returns")
            lead = float(controls.leads(best[1], "returns").mean()) if best else 0.0
            if (imagined := imagined_rewards(self.loop.episodes, actor)) is not None:
                self._imagined += imagined_returns(actor, imagined, self.loop.episodes.plan.steps, lead)

    def _of_an_agent(self, agent: Entrant, controls: ControlTotals, outcome: str) -> Found:
        (name, ceiling), subject, own = self._best_known(agent, controls, outcome), agent, agent.controller
        said: dict[str, Any] = {"yardstick": name}
        if (light := lighter(own.planner)) is not own.planner and not self.loop.environment.simulator.vectorised:
            what = fact("fewer candidates", now=budget_of(light), before=budget_of(own.planner))
            finder, fewer = (
                self._finder(agent, ceiling, outcome),
                Change("search", what, Entrant(replace(own, planner=light))),
            )
            if finder.mends(fewer):
                return _with(finder.summed_up(fewer), **said)
            play_unless_refused(self.loop, [subject := fewer.after], self.loop.count)
            said["lighter_search"] = budget_of(light)
        possible = self._possible_changes(subject, planner_is_weak=False)
        causes = AgentCauses(
            self._finder(subject, ceiling, outcome),
            possible,
            self.loop.rivals.get(agent),
            self._is_flattered(agent, controls),
        )
        return _with(causes.search(), encoder_fails=possible.encoder_fails, **said)

    def _of_the_planner(self, entrant: Entrant, controls: ControlTotals, outcome: str) -> Found:
        """For a model that does as well as the oracle, while both fall short of what is known."""
        name, ceiling = self._best_known(entrant, controls, outcome)
        finder, changes = self._finder(entrant, ceiling, outcome), stronger_searches(entrant.controller, self._usual)
        found = next(filter(finder.mends, changes), None)
        return _with(finder.summed_up(found, None if found else "planner is the limit"), yardstick=name)

    def _of_a_model(self, entrant: Entrant, controls: ControlTotals) -> Found | None:
        oracle = self.loop.oracle
        if oracle is None or controls.oracle is None:
            return None
        alone, ceiling, said = controls._replace(known={}), oracle, {}
        # Where the oracle steps the env, a stronger one is sought only if this one can tell no model from another.
        is_worth_it = self.loop.environment.simulator.vectorised or (alone.outcome or controls.outcome) is None
        if is_worth_it and may_be_held_back(oracle, alone) and (stronger := self._stronger_oracle):
            ceiling, alone = stronger.after, alone._replace(oracle=stronger.after.totals)
            said = {"stronger_planner": stronger.what, "oracle_fails": bool(oracle.totals["success"].mean() < 1)}
        if (outcome := shortfall(entrant.totals, alone)) is not None:
            possible, finder = (
                self._possible_changes(entrant, planner_is_weak=bool(said)),
                self._finder(entrant, ceiling, outcome),
            )
            seen = {"encoder_fails": possible.encoder_fails, "ignores_actions": possible.ignores_actions}
            return _with(finder.summed_up(finder.likeliest(possible)), **seen, **said)
        if not is_worth_it and entrant.totals["success"].mean() < ENOUGH and controls.outcome == "success":
            controls = controls._replace(known={**controls.known, PERFECT: as_totals(self.loop.count, success=1.0)})
        outcome = shortfall(entrant.totals, controls) if controls.known else None
        return None if outcome is None else self._of_the_planner(entrant, controls, outcome)

    def _explained(self, entrant: Entrant) -> Found | None:
        name, controls = entrant.model_id, self.loop.controls_for(entrant)
        if not entrant.controller.model.capabilities.heads:
            found = self._of_a_model(entrant, controls)
        else:
            outcome = shortfall(entrant.totals, controls)
            found = None if outcome is None else self._of_an_agent(entrant, controls, outcome)
        if found is not None or (controls.oracle is None and not controls.known):
            return found
        if (outcome := controls.outcome) is None:
            return CauseSearch(model_id=name, ending="no clear gap"), []
        if any(each.model_id == name for each in self.profile.findings):
            best = self._best_known(entrant, controls, outcome)[0]
            return CauseSearch(model_id=name, ending="not far short", yardstick=best), []
        return None

    def explain(self, failures: Failures) -> None:
        self._imagine()
        for entrant in (each for each in self.played if each in self.loop.entrants and each.controller.plans):
            try:
                found = self._explained(entrant)
            except ModelError as error:
                failures.note(name := entrant.model_id, error)
                found = (
                    CauseSearch(model_id=name, ending="model failed"),
                    [Skip(model_id=name, metric="causes", reason=str(error))],
                )
            self._found += filter(None, [found])
            self._at_work = None

    def record(self) -> tuple[DiagnosisRecord, list[Skip]]:
        """So far, with the changes that couldn't be tried."""
        found = [*self._found, *([self._at_work.so_far()] if self._at_work else [])]
        policies = (each for each in self.played if each in self.loop.entrants and not each.controller.plans)
        skipped = [Skip(model_id=each.model_id, metric="causes", reason=NO_FUTURES) for each in policies]
        record = DiagnosisRecord(searches=[search for search, _ in found], imagined_returns=self._imagined)
        return record, skipped + [skip for _, skips in found for skip in skips]
