"""`evaluate`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, require_resamples
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import open_cache
from wamprobe_gym.studies.baselines import environment_baselines
from wamprobe_gym.studies.environment import Environment
from wamprobe_gym.studies.profile import profile
from wamprobe_gym.studies.recipe import recipe_for
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.scoring import ScoringOptions
from wamprobe_gym.studies.sources import RecipeSource, Source, names_an_env, recorded_sources

DEFAULT_SAMPLES = 8


def profile_with_baselines(
    models: Sequence[Any],
    environments: Sequence[Environment],
    suite: str | None,
    contexts: int | None,
    seed: int,
    horizon: int | None,
    cache_dir: StrPath | None,
    executor: Executor | None,
    *,
    by_step: bool = True,
) -> Result:
    """The models beside the baselines, on the pooled contexts of one or more tasks."""
    recipes = [recipe_for(models, environment, suite, contexts, seed, horizon) for environment in environments]
    listed = model_list([*models, *environment_baselines(recipes[0].environment, recipes[0].draws > 1)])
    options = ScoringOptions(seed, DEFAULT_SAMPLES, by_step, None, open_cache(cache_dir))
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
    if names_an_env(log):
        seed = 0 if seed is None else seed
        sources = [RecipeSource(recipe_for(listed, Environment.of(log, env_kwargs), suite, contexts, seed, horizon))]
    elif any(value is not None for value in (suite, contexts, horizon, env_kwargs)):
        raise WamprobeError("suite, contexts, horizon and env_kwargs go with an env id; a log has settled them")
    else:
        sources = recorded = recorded_sources(log)
        seed = (recorded[0].origin.seed or 0) if seed is None else seed
    options = ScoringOptions(require_seed(seed), samples, by_step, frame_distance, cache)
    return profile(listed, sources, options, resamples, executor)
