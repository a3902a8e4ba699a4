"""`rank_policies`."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodeLoop, Outcomes
from wamprobe_gym.control.imagination import Imagination, SuccessJudge
from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.errors import ModelError, WamprobeError, as_list
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.run_summary import Agreement, Skip
from wamprobe_gym.core.simulator import Transition
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.core.tensors import as_numpy, map_parts
from wamprobe_gym.evaluators.catalog import column, measure
from wamprobe_gym.evaluators.metric import mean_terms
from wamprobe_gym.evaluators.policies import NO_JUDGE, NO_RETURN, agreement
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, Estimate
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import concatenate_terms
from wamprobe_gym.results.run import Run, joint_trials
from wamprobe_gym.results.summary import number
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import cache_key
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy
from wamprobe_gym.studies.closed_loop.tournament import Tournament
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.options import StudyOptions

_ALWAYS = ("true_success", "imagined_success")


@dataclass(frozen=True)
class _Function:
    """A function of one observation, as a policy that holds each action for `steps`."""

    capabilities: ModelCapabilities
    act: Callable[[Any], Any]
    steps: int

    def predict_action(self, context: Context, *, seeds: Array) -> Any:
        seen = (map_nest(lambda rows, row=row: rows[row].copy(), context.observation) for row in range(len(context)))
        return [[map_parts(lambda part: as_numpy(part).copy(), self.act(each))] * self.steps for each in seen]


@dataclass(frozen=True)
class _Renamed:
    capabilities: ModelCapabilities
    predict_action: Callable[..., Array]


def _as_policy(name: str | None, given: Any, skip: int) -> Any:
    if not hasattr(given, "capabilities") and callable(given):
        return _Function(
            ModelCapabilities(name or getattr(given, "__name__", "policy"), ("actions",), history=1), given, skip
        )
    if "actions" not in (declared := capabilities_of(given)).outputs:
        raise WamprobeError(
            f"{declared.model_id!r} is no policy: it declares no actions. The policies come first, then the model"
        )
    if name is None and not predicts_futures(declared):
        return given
    as_policy = replace(declared, model_id=name or declared.model_id, outputs=("actions",), goal_distance=False)
    return _Renamed(as_policy, given.predict_action)


@dataclass(frozen=True)
class _Inside(Tournament):
    """The same episodes, with the model in the env's place."""

    model: Any = None
    success: SuccessJudge | None = None
    allow_non_finite: bool = False
    witnessed: ModelCache | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "imagination"}

    @cached_property
    def imagination(self) -> Imagination:
        real, history = self.environment, max(each.history() for each in self.controllers)
        options: dict[str, Any] = {
            "history": history,
            "allow_non_finite": self.allow_non_finite,
            "witnessed": self.witnessed,
        }
        return Imagination(self.model, real.simulator, real.env.observation_space, self.success, **options)

    def require_enough(self, policy: Any) -> None:
        def chunks(situations: Any) -> dict[str, Array]:
            return {"actions": ModelRunner(policy, situations).act(np.zeros(len(situations), dtype=int))}

        inside = self.imagination
        if (isinstance(policy, _Function) and not inside.observes) or not inside.suffices_for(policy, chunks):
            advice = (
                "On a model of frames, a policy has to ask for inputs=('frames',) from the same cameras, or the env "
                "has to observe frames of the model's size"
                if inside.has_frames
                else "If a wrapper or the env makes observations of more than the state, move that work into the policy"
            )
            raise WamprobeError(
                f"policy {policy.capabilities.model_id!r} reads more than model {inside.declared.model_id!r} predicts, "
                f"which is its {' and '.join(inside.declared.outputs)}. {advice}"
            )

    def _run(self, controller: Controller, indices: Array) -> Outcomes:
        inside, simulator, plan = self.imagination, self.environment.simulator, self.plan
        inside.begin(seeds := plan.seeds(simulator, indices))
        loop = EpisodeLoop.begin(simulator, controller, inside.now(), seeds, plan.steps, plan.is_random)
        loop.stops_at_success = plan.stops_at_success or self.environment.ends_at_success
        totals = {name: np.zeros(len(seeds)) for name in ("rewards", "success", "diverged")}

        def advance(starts: StateBatch, actions: Array) -> Transition:
            moved, totals["diverged"][loop.rows] = inside.step(loop.rows, actions)
            totals["rewards"][loop.rows] += moved.rewards
            earlier = totals["success"][loop.rows]
            totals["success"][loop.rows] = (
                np.maximum(earlier, moved.success) if simulator.any_step_counts else moved.success
            )
            return moved

        while len(loop.rows):
            loop.situations = inside.situations_for(controller.model, loop.situations, loop.rows)
            for _ in loop.execute(loop.decide(), advance):
                pass
        if inside.has_states and (score := simulator.task.score) is not None:
            totals["score"] = judge(score, inside.now().state, inside.now().goal)
        return Outcomes(totals, [], unrepeatable=False)


class PolicyRanking:
    """Making one checks every argument."""

    def __init__(
        self,
        policies: Any,
        model: Any,
        environment: EnvHandle,
        success: SuccessJudge | None,
        loop: LoopOptions,
        options: StudyOptions,
    ) -> None:
        named = (
            policies.items()
            if isinstance(policies, Mapping)
            else [(None, each) for each in as_list("policies", policies)]
        )
        self._model, self._options = capabilities_of(model), options
        skip = self._model.frame_skip
        self._policies = [_as_policy(name, each, skip) for name, each in named]
        if len(self._policies) < 2:
            raise WamprobeError("it takes two policies or more to rank them")
        loop = replace(loop, controls=(), keep_trajectories=True)
        self._real = study = ClosedLoopStudy(self._policies, environment, loop, options)
        if loop.steps is None:
            plan = study.tournament.plan
            study.tournament = replace(study.tournament, plan=replace(plan, steps=max(plan.steps // skip, 1) * skip))
        # Between the model's steps a policy would see nothing new, and the model would be blamed for its mistakes.
        for name, steps in (("steps", study.tournament.plan.steps), ("execute_prefix", loop.execute_prefix or skip)):
            if steps % skip:
                raise WamprobeError(
                    f"model {self._model.model_id!r} has frame skip {skip}, which doesn't divide {name}={steps}: give "
                    f"{name}={max(steps - steps % skip, skip)}"
                )
        players = [
            replace(
                each, prefix=skip if isinstance(each.model, _Function) else rounded_up(each.prefix, skip), holds=skip
            )
            for each in study.tournament.controllers
        ]
        study.tournament = real = replace(study.tournament, controllers=players)
        cache, own = real.cache, None
        # A judge can't be asked again, so its verdicts are kept only for a command to resume by.
        if cache is not None and (success is None or cache.folder.is_temporary):
            own = options.cache_of(model, ["imagined", cache.setting])
        inside = None
        if cache is not None and own is not None:
            inside = replace(cache, setting=cache_key(cache.setting, own.key, weights_digest(success)))
        self._inside = _Inside(
            real.environment, real.plan, players, inside, model, success, options.allow_non_finite, own
        )
        for policy in self._policies:
            self._inside.require_enough(policy)

    def _totals(self, real: Outcomes, imagined: Outcomes) -> dict[str, Array]:
        """Both returns are scores if the model's states can be scored, and else summed rewards."""
        true, seen = real.totals, imagined.totals
        returns = true["returns"], seen.get("score", np.full(len(seen["success"]), np.nan))
        if "score" not in seen and "rewards" in self._model.outputs:
            returns = np.nansum(true["rewards"], axis=1), seen["rewards"]
        names = ("true_success", "imagined_success", "true_return", "imagined_return", "diverged")
        return dict(zip(names, (true["success"], seen["success"], *returns, seen["diverged"]), strict=True))

    def _agreement(self, run: Run, totals: list[dict[str, Array]]) -> Iterator[Agreement]:
        found: dict[tuple[Any, str], Any] = {}
        trials = reduce(joint_trials, map(run.trials, run.terms))
        distinct = np.sort(np.unique(trials, return_index=True)[1])
        for outcome in ("success", "return"):
            true, imagined = (np.stack([own[f"{side}_{outcome}"] for own in totals]) for side in ("true", "imagined"))
            if not (np.isnan(true).any() or np.isnan(imagined).any()):
                measures = agreement(
                    true[:, distinct], imagined[:, distinct], self._options.resamples, self._options.seed
                )
                found |= {(outcome, name): values for name, values in measures.items()}
                if outcome == "success":
                    false = {column("false_success"): mean_terms((imagined * (1 - true)).mean(axis=0))}
                    found[outcome, "false_success"] = next(
                        iter(
                            run.resampler(trials=trials if run.record.repeats else None)
                            .estimates({0: false})[0]
                            .values()
                        )
                    )[:3]
        for (outcome, name), values in found.items():
            yield Agreement(
                outcome=outcome, measure=name, **dict(zip(Estimate._fields, map(number, values), strict=False))
            )

    def _notes(self, totals: dict[str, dict[str, Array]], skipped: list[Skip]) -> Iterator[str]:
        for what, reason in (("success", NO_JUDGE), ("return", NO_RETURN)):
            if any(each.reason == reason for each in skipped):
                yield f"There is no imagined {what}, since {reason}."
        if (skip := self._model.frame_skip) > 1:
            yield (
                f"The model's frame skip is {skip}, so in both worlds a policy looks only at the model's steps. "
                "A policy's last action is held in between, which may lower its true figures."
            )
        for name, own in totals.items():
            if lost := int(own["diverged"].sum()):
                yield f"Under {name}, {lost} imagined episodes stopped being finite. Each ended there, as a failure."
        yield f"The intervals cover the episodes, for these {len(totals)} policies. Others may be ranked less well."

    def run(self) -> Result:
        study, failures = self._real, Failures(self._policies)
        with closing(study.tournament.environment):
            played = study.play(failures)
            run = study.summed_up(played, failures, study.episodes)
            real = {each.model_id: outcomes for each, outcomes in played.entrants}
            inside = replace(
                self._inside, controllers=[each for each in self._inside.controllers if each.model_id in real]
            )
            imagined = inside.attempt(range(study.episodes), self._options.executor)
        totals = {}
        for name, seen in zip(real, imagined, strict=True):
            if isinstance(seen, ModelError):
                seen.args, seen.result = (f"inside the model, under policy {name!r}: {seen}",), Result(run)
                raise seen
            totals[name] = self._totals(real[name], seen)
        terms, skipped = {}, list(failures.skips(["true_return"]))
        for name, own in totals.items():
            measured, lacking = measure({"policy": own})
            terms[name] = concatenate_terms([{column(each): mean_terms(own[each]) for each in _ALWAYS} | measured])
            skipped += [Skip(model_id=name, metric=metric, reason=why) for metric, why in lacking.items()]
        settings = {name: value for name, value in run.record.settings.items() if not name.startswith("plann")}
        run = replace(run, terms=terms, trajectories=None).with_record(
            kind="policies",
            settings=settings
            | {"executed prefix": list(dict.fromkeys(each.prefix for each in inside.controllers))}
            | {"world model": self._model.model_id, "its revision": self._model.revision},
            skipped=skipped,
            agreement=list(self._agreement(run, list(totals.values()))),
            notes=[*self._notes(totals, skipped), *run.record.notes],
        )
        failures.raise_with(result := Result(run))
        return result


def rank_policies(
    policies: Any,
    model: Any,
    env: str | Env,
    episodes: int | None = None,
    seed: int = 0,
    *,
    success: SuccessJudge | None = None,
    execute_prefix: int | None = None,
    steps: int | None = None,
    stop_at_success: bool = False,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    non_finite: str = "raise",
    resamples: int = DEFAULT_RESAMPLES,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> Result:
    """Run each policy in the real env and inside a model, from the same starts, and see whether the two agree.

    `result.table` has a row for each policy, and `result.agreement` the measures over all of them. Other arguments are
    as in `evaluate_closed_loop`.

    Args:
        policies: `ActionPredictorAdapter`s, or functions from one observation to an action. A dict gives them names.
            Episodes run side by side, so a function can't keep memory between its calls.
        model: A `WAMAdapter`, as in `imagine`.
        env: An id, or an env with its wrappers.
        success: As in `imagine`. Without it, a model of frames has no imagined success.
        non_finite: `"diverge"` ends an imagined episode as a failure where a prediction holds NaN or infinity.

    Raises:
        ModelError: If the model fails. Its `result` attribute then has the real episodes.
    """
    options, loop = StudyOptions.among(locals()), LoopOptions.among(locals())
    return PolicyRanking(policies, model, options.environment(env), success, loop, options).run()
