"""`evaluate` and `baselines`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.model import WAMAdapter
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, require_resamples
from wamprobe_gym.models.baselines import make_baselines
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.storage.atomic import StrPath, require_writable_folder
from wamprobe_gym.storage.cache import Cache
from wamprobe_gym.studies.environment import Environment, is_ours
from wamprobe_gym.studies.profile import profile
from wamprobe_gym.studies.recipe import Recipe
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.scoring import ScoringOptions
from wamprobe_gym.studies.sources import RecipeSource, Source, recorded_sources
from wamprobe_gym.wrappers.controller import history_needed
from wamprobe_gym.wrappers.counterfactual import DEFAULT_HISTORY

DEFAULT_SAMPLES = 8


def _names_an_env(log: Any) -> bool:
    if not isinstance(log, str):
        return isinstance(log, gym.Env)
    return log in gym.registry or (not Path(log).exists() and log.rpartition("-v")[2].isdigit())


def open_cache(folder: StrPath | None) -> Cache | None:
    if folder is None:
        return None
    require_writable_folder(Path(folder))
    return Cache(Path(folder).absolute())


def environment_baselines(environment: Environment, is_random: bool) -> list[WAMAdapter]:
    simulator, spec = environment.simulator, environment.env.unwrapped.spec
    arrays = simulator if simulator.vectorised else None
    return make_baselines(simulator.task, spec.id if spec else None, is_random=is_random, arrays=arrays)


def baselines(log: Any) -> list[WAMAdapter]:
    """The oracle, then the noisy, copy-last-frame, wrong-direction and action-agnostic baselines.

    A task that hides fields also gets `memoryless` and `wrong-memory`.

    Args:
        log: A `BranchLog`, a log folder or an env id; or an env, which is reset in the process.
    """
    if _names_an_env(log):
        with closing(Environment.of(log)) as environment:
            return environment_baselines(environment, environment.verify())
    source = recorded_sources(log)[0]
    first = source.read(source.pieces()[0], None)
    arrays = None
    if is_ours(source.origin.env_id, "planar") and first._starts.snapshots is None:
        arrays = source.environment.simulator
    return make_baselines(source.task, source.origin.env_id, is_random=first.all_states.shape[1] > 1, arrays=arrays)


def recipe_for(
    models: Sequence[Any],
    environment: Environment,
    suite: str | None,
    contexts: int | None,
    seed: int,
    horizon: int | None,
) -> Recipe:
    """A recipe with enough history for every model."""
    needs = [history_needed(model.capabilities, environment.simulator.task) for model in models]
    return Recipe.of(environment, suite, contexts, seed, horizon, max([DEFAULT_HISTORY, *needs]))


def profile_with_baselines(
    models: Sequence[Any],
    environments: Sequence[Environment],
    suite: str | None,
    contexts: int | None,
    seed: int,
    horizon: int | None,
    cache_dir: StrPath | None,
    executor: Executor | None,
) -> Result:
    """The models beside the baselines, on the pooled contexts of one or more tasks."""
    recipes = [recipe_for(models, environment, suite, contexts, seed, horizon) for environment in environments]
    listed = model_list([*models, *environment_baselines(recipes[0].environment, recipes[0].draws > 1)])
    options = ScoringOptions(seed, DEFAULT_SAMPLES, True, None, open_cache(cache_dir))
    return profile(listed, [RecipeSource(recipe) for recipe in recipes], options, DEFAULT_RESAMPLES, executor)


def evaluate(
    models: Any,
    log: Any,
    *,
    seed: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    by_step: bool = True,
    frame_distance: FrameDistance | None = None,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
    suite: str | None = None,
    contexts: int | None = None,
    horizon: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Result:
    """Hold each model's predictions against the true branches.

    Args:
        models: One `WAMAdapter` or several.
        log: A `BranchLog`, a log folder, or a list of those, whose contexts are pooled. Or an env id, which is
            recorded on the way. Folders and ids are streamed, so memory grows only with the result.
        seed: Decides the models' seeds and the bootstrap, and with an env id the contexts; by default the log's.
        samples: Draws from each stochastic model.
        resamples: Of the bootstrap.
        by_step: Also compute every metric at each step of the horizon. Turn it off to encode fewer frames.
        frame_distance: Replaces the Euclidean distance between frames: a function of two uint8 arrays
            `[M, height, width, 3]` that returns `[M]`, such as LPIPS.
        cache_dir: Keep predictions here, per context, and reuse them. Only models with a `revision` are cached.
        executor: Spreads the work over its workers.
        suite: With an env id, as in `record`.
        contexts: With an env id, as in `record`.
        horizon: With an env id, as in `record`.
        env_kwargs: With an env id, as in `record`.
    """
    listed, resamples = model_list(models), require_resamples(resamples)
    samples, cache = require_count("samples", samples, 1024, 2), open_cache(cache_dir)
    sources: Sequence[Source]
    if _names_an_env(log):
        seed = 0 if seed is None else seed
        sources = [RecipeSource(recipe_for(listed, Environment.of(log, env_kwargs), suite, contexts, seed, horizon))]
    elif any(value is not None for value in (suite, contexts, horizon, env_kwargs)):
        raise WamprobeError("suite, contexts, horizon and env_kwargs go with an env id; a log has settled them")
    else:
        sources = recorded = recorded_sources(log)
        seed = (recorded[0].origin.seed or 0) if seed is None else seed
    options = ScoringOptions(require_seed(seed), samples, by_step, frame_distance, cache)
    return profile(listed, sources, options, resamples, executor)
