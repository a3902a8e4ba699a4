"""From the episodes of a diagnosis to a search for each model that falls short."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.metric import NO_FUTURES
from wamprobe_gym.experiments.causes.changes import PossibleChanges
from wamprobe_gym.experiments.causes.search import CauseFinder, shortfall, stronger_oracle
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import Effort
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.measuring import control_totals
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.logs.branch_log import BranchLog
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import common_stride
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.recording.plan import PlanPiece, RecordingPlan
from wamprobe_gym.records.diagnosis import CauseSearch
from wamprobe_gym.records.run import Skip
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.results.run import Run

_RESEMBLES_TRUTH = 0.5  # in retrieval skill
_OF_THE_ENCODER = ("collapsed", "blind_encoder")


@dataclass
class Explaining:
    """`run` sums up the episodes that the `played` entrants had, and `profile` is the models' open loop."""

    loop: ClosedLoop
    played: Sequence[Entrant]
    run: Run
    profile: RunSummary
    plan: RecordingPlan  # of the profile
    effort: Effort

    @cached_property
    def _log(self) -> BranchLog:
        piece = PlanPiece(slice(0, self.effort.wiring_contexts), None)
        return replace(self.plan, watches_noise=False).record(piece, self.loop.options.cache)

    @cached_property
    def _usual(self) -> Controller:
        template, stride = self.loop.template, common_stride([each.controller.model for each in self.loop.entrants])
        return Controller.of(template.model, template.task, self.effort.planner, stride=stride)

    def _resuming_cache(self, model: Model) -> ModelCache | None:
        own = self.loop.options.cache_of(model, ["profile", self.plan.environment.name])
        return replace(own, named_by=None) if own is not None and own.cache.is_temporary else None

    def _possible_changes(self, entrant: Entrant, oracle: Entrant, *, planner_is_weak: bool) -> PossibleChanges:
        name, profile = entrant.model_id, self.profile
        skills = (
            each for each in profile.intervals if (each.model_id, each.metric) == (name, "branch_retrieval_skill")
        )
        return PossibleChanges(
            entrant.controller,
            oracle,
            self._usual,
            self.plan.environment.simulator,
            lambda: self._log,
            resembles_truth=all((each.estimate or 0.0) >= _RESEMBLES_TRUTH for each in skills),
            planner_is_weak=planner_is_weak,
            has_own_code=any(each.has_own_code for each in profile.run.models if each.model_id == name),
            encoder_fails=any(each.model_id == name and each.finding in _OF_THE_ENCODER for each in profile.findings),
            cache=self._resuming_cache(entrant.controller.model),
        )

    def searches(self, failures: Failures) -> tuple[list[CauseSearch], list[Skip]]:
        searches, skipped, controls = list[CauseSearch](), list[Skip](), control_totals(self.played)
        if (oracle := next((each for each in self.played if is_oracle(each.controller.model)), None)) is None:
            return searches, skipped
        ceiling, of_planner = oracle, {}
        if stronger := stronger_oracle(self.loop, oracle, self._usual, controls):
            ceiling, controls = stronger.after, controls._replace(oracle=stronger.after.totals)
            of_planner = {"stronger_planner": stronger.what, "oracle_fails": bool(oracle.totals["success"].mean() < 1)}
        for entrant in (each for each in self.played if each in self.loop.entrants):
            name = entrant.model_id
            if not entrant.controller.plans:
                skipped.append(Skip(model_id=name, metric="causes", reason=NO_FUTURES))
            elif (outcome := shortfall(entrant.totals, controls)) is not None:
                possible = self._possible_changes(entrant, oracle, planner_is_weak=stronger is not None)
                try:
                    found, untried = CauseFinder(self.loop, self.run, entrant, ceiling, outcome).search(possible)
                except ModelError as error:
                    failures.note(name, error)
                    found = CauseSearch(model_id=name, ending="model failed")
                    untried = [Skip(model_id=name, metric="causes", reason=str(error))]
                searches.append(found.model_copy(update=of_planner))
                skipped += untried
            elif not any(map(controls.has_lead, ("success", "returns"))):
                searches.append(CauseSearch(model_id=name, ending="no clear gap"))
            elif any(each.model_id == name for each in self.profile.findings):
                searches.append(CauseSearch(model_id=name, ending="not far short"))
        return searches, skipped
