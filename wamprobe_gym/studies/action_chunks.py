"""The matrix study of action-chunk models: contexts × seeds × settings × executed prefixes."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import clipped
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.errors import ModelError, WamprobeError, as_list, require_count
from wamprobe_gym.core.log import BranchLog, content_digests, scene_of
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.run_format import ModelEntry, RunRecord, Skip
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.task import MAX_HORIZON, judge, whole_state
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.envs.simulators import origin_of
from wamprobe_gym.evaluators.catalog import Terms, mean_terms, split_id
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.checks import model_list, require_distinct
from wamprobe_gym.models.query import Query, warn_if_uncached, warn_of_unrepeatable
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import Cache
from wamprobe_gym.studies.environment import Environment
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.jobs import run_pieces
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recipe import Recipe, RecipePiece, recipe_for
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.rows import ContextTable, concatenate_terms
from wamprobe_gym.studies.skipping import NO_FUTURES, OPEN_LOOP_METRICS
from wamprobe_gym.studies.summary import latency_of

_ABSENT = {
    "action_size": "the actions are Discrete",
    "action_roughness": "the actions are Discrete, or the chunks one step long",
    "seed_sensitivity": "it needs at least two seeds",
    "setting_sensitivity": "it needs at least two settings",
    "prefix_success": "the task has no success test",
}


class _Measured(NamedTuple):
    terms: Terms
    timings: list[Timing]
    peak_memory: int | None
    unrepeatable: bool


def _label(model: Any, setting: Mapping[str, Any]) -> str:
    details = ", ".join(f"{name}={value}" for name, value in setting.items())
    return f"{model.capabilities.model_id} ({details})" if details else str(model.capabilities.model_id)


def _configured(model: Any, setting: Mapping[str, Any]) -> Any:
    if setting and not hasattr(model, "with_settings"):
        raise WamprobeError(
            f"model {model.capabilities.model_id!r} has no with_settings method, so it takes no settings"
        )
    try:
        return model.with_settings(**setting) if setting else model
    except TypeError as error:
        raise WamprobeError(
            f"model {model.capabilities.model_id!r} doesn't take the setting {dict(setting)}: {error}"
        ) from error


def _gap(first: Array, second: Array) -> Array:
    """Between chunks `[N, S, H, A]`: the mean distance per step; for Discrete actions, the share that differ."""
    return np.asarray((length(first - second) if first.ndim == 4 else first != second).mean(axis=(1, 2)))


def _shape_metrics(chunks: Array, siblings: list[Array]) -> Iterator[tuple[str, Array]]:
    if chunks.ndim == 4:
        yield "action_size", length(chunks).mean(axis=(1, 2))
    if chunks.ndim == 4 and chunks.shape[2] > 1:
        yield "action_roughness", _gap(chunks[:, :, 1:], chunks[:, :, :-1])
    if chunks.shape[1] > 1:
        yield (
            "seed_sensitivity",
            np.mean([_gap(chunks, np.roll(chunks, shift, 1)) for shift in range(1, chunks.shape[1])], axis=0),
        )
    if siblings:
        yield "setting_sensitivity", np.mean([_gap(chunks, other) for other in siblings], axis=0)


def _prefix_metrics(scene: Scene, chunks: Array, prefixes: Sequence[int]) -> Iterator[tuple[str, Array]]:
    task, starts = scene.task, scene.starts
    futures = scene.require_simulator("executing").rollout(starts, clipped(chunks.copy(), scene.action_space))
    moved = list(task.groups.get("effector") or whole_state(task))
    scores = futures.rewards.cumsum(axis=-1) if task.score is None else judge(task.score, futures.states, starts.goal)
    for prefix in prefixes:
        yield f"prefix_score_{prefix}", scores[..., prefix - 1].mean(axis=1)
        yield (
            f"prefix_displacement_{prefix}",
            length(difference(task, futures.states[:, :, prefix - 1], starts.state[:, None])[..., moved]).mean(axis=1),
        )
        if task.success is not None:
            yield (
                f"prefix_success_{prefix}",
                judge(task.success, futures.states[:, :, :prefix], starts.goal).any(axis=-1).mean(axis=1),
            )


@dataclass(frozen=True)
class _RunChunks:
    models: Sequence[Any]
    settings: Sequence[Mapping[str, Any]]
    recipe: Recipe
    seeds: int
    prefixes: Sequence[int]
    cache: Cache | None
    _errors: dict[str, ModelError] = field(default_factory=dict)

    def _ask(self, model: Any, scene: Scene, *, recheck: bool) -> tuple[Array, _Measured]:
        query = Query(model, scene, self.cache, recheck=int(recheck))
        seeds = seeding.seeds(seeding.derive(seeding.text_keys(scene.ids), "chunk"), self.seeds)
        stacked = np.stack([query.act(column) for column in seeds.T], axis=1)
        if stacked.shape[2] < max(self.prefixes):
            raise WamprobeError(
                f"model {query.capabilities.model_id!r} gives chunks of {stacked.shape[2]} steps, "
                f"fewer than the prefix {max(self.prefixes)}"
            )
        return stacked[:, :, : max(self.prefixes)], _Measured(
            {}, query.action_timings, getattr(model, "peak_memory_bytes", None), query.unrepeatable
        )

    def __call__(self, piece: RecipePiece) -> tuple[ContextTable, dict[str, _Measured], dict[str, ModelError]]:
        log: BranchLog = self.recipe.record(piece, self.cache)
        scene, measured = scene_of(log, self.recipe.environment.simulator), {}
        for model in (model for model in self.models if model.capabilities.model_id not in self._errors):
            try:
                # Each is asked before the next is made, since `with_settings` may change the model in place.
                answers = [
                    self._ask(_configured(model, setting), scene, recheck=piece.rows.start == 0)
                    for setting in self.settings
                ]
            except ModelError as error:
                self._errors[model.capabilities.model_id] = error
                continue
            for setting, (chunks, found) in zip(self.settings, answers, strict=True):
                siblings = [other for other, _ in answers if other is not chunks]
                metrics = [*_shape_metrics(chunks, siblings), *_prefix_metrics(scene, chunks, self.prefixes)]
                measured[_label(model, setting)] = found._replace(terms={name: mean_terms(v) for name, v in metrics})
        return ContextTable(log.ids, log.episodes, log.phases, content_digests(log)), measured, self._errors


def evaluate_action_chunks(
    models: Any,
    env: str | Env,
    *,
    prefixes: Sequence[int] | None = None,
    seeds: int = 3,
    settings: Sequence[Mapping[str, Any]] = (),
    suite: str | None = None,
    contexts: int | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> Result:
    """Execute each policy's chunks from the same snapshots, for every seed, setting and prefix.

    Args:
        models: `ActionPredictorAdapter`s.
        env: An id, or an env with its wrappers.
        prefixes: How many steps of each chunk to execute; by default the task's horizon.
        seeds: Chunks to draw at each context.
        settings: Each is passed to the model's `with_settings(**setting)`, and gets a row of its own.
        suite: Where the contexts come from, as in `record`.
        contexts: How many.
        seed: Decides the contexts, the models' seeds and the bootstrap.
        env_kwargs: Arguments for `gym.make`.
        cache_dir: Keep the chunks here and reuse them; a reused chunk isn't timed.
        executor: Spreads the work over its workers.
    """
    listed, options = model_list(models), StudyOptions(seed=seed, cache_dir=cache_dir, executor=executor)
    settings, seeds, cache = as_list("settings", settings) or [{}], require_count("seeds", seeds, 1000), options.cache
    steps = sorted({require_count("a prefix", prefix, MAX_HORIZON) for prefix in as_list("prefixes", prefixes)})
    if not all(isinstance(setting, Mapping) for setting in settings):
        raise WamprobeError("settings must be a list of dicts, such as [{'nfe': 1}, {'nfe': 4}]")
    if not listed or any("actions" not in model.capabilities.outputs for model in listed):
        raise WamprobeError("this study needs models that declare the output 'actions' and have predict_action")
    labels = {_label(model, setting): model for model in listed for setting in settings}
    require_distinct([_label(model, setting) for model in listed for setting in settings])
    if cache is not None:
        warn_if_uncached(listed)
    recipe = recipe_for(listed, Environment.of(env, env_kwargs), suite, contexts, seed, None)
    steps, failures, tables, pieces = steps or [recipe.horizon], Failures(listed), [], []
    job = _RunChunks(listed, settings, replace(recipe, watches_noise=False), seeds, steps, cache)
    with closing(recipe.environment):
        for table, measured, errors in run_pieces(job, recipe.pieces(), executor):
            tables.append(table)
            pieces.append(measured)
            for model_id, error in errors.items():
                failures.add(model_id, error)
            if not failures.any_left:
                raise failures.first
        origin = origin_of(recipe.environment.env, recipe.suite, options.seed)

    labels = {label: model for label, model in labels.items() if all(label in piece for piece in pieces)}
    for label in (label for label in labels if pieces[0][label].unrepeatable):
        warn_of_unrepeatable(label)
    terms = {label: concatenate_terms([piece[label].terms for piece in pieces]) for label in labels}
    skipped, latency = list(failures.skips(list(_ABSENT))), []
    for label in labels:
        have = {split_id(name)[0].id for name in terms[label]}
        reasons = {name: why for name, why in _ABSENT.items() if name not in have} | dict.fromkeys(
            OPEN_LOOP_METRICS, NO_FUTURES
        )
        skipped += [Skip(model_id=label, metric=metric, reason=reason) for metric, reason in reasons.items()]
        peak = max(filter(None, (piece[label].peak_memory for piece in pieces)), default=None)
        latency.append(latency_of(label, [timing for piece in pieces for timing in piece[label].timings], peak))
    run = RunRecord(
        kind="action_chunks",
        settings={
            "env": origin.label,
            "suite": recipe.suite,
            "suite_seed": options.seed,
            "seeds": seeds,
            "prefixes": steps,
        },
        libraries=origin.libraries,
        models=[
            ModelEntry(
                model_id=label,
                judged_on="actions",
                revision=model.capabilities.revision,
                unrepeatable=pieces[0][label].unrepeatable,
            )
            for label, model in labels.items()
        ],
        skipped=skipped,
        resamples=DEFAULT_RESAMPLES,
        bootstrap_seed=options.seed,
    )
    result = Result(run, ContextTable.concatenate(tables), terms, latency)
    failures.raise_with(result)
    return result
