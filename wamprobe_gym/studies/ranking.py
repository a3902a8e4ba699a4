"""`rank_models`: a race, and then fresh episodes for its winner."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.model import Models
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.evaluators.metric import IN_RACE
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, judge_alike
from wamprobe_gym.experiments.measuring import episode_terms
from wamprobe_gym.experiments.race import FEWEST_EPISODES, Finish, race
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.goals.goals import MAX_PAIRS, with_suite
from wamprobe_gym.harness.options import MAX_EPISODES, Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.records.parts import fact
from wamprobe_gym.records.ranking import RankingRecord, Standing
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.run import Run
from wamprobe_gym.snapshots.layers import Env

_FRESH_SHARE = 8
_ENOUGH_FRESH = 100
_RACED = ("closed_loop_success", "closed_loop_return")


def _raced(loop: ClosedLoop, budget: int, failures: Failures) -> tuple[Finish, Entrant]:
    """With the winner on episodes that nobody has played."""
    entrants, goals = loop.entrants, loop.environment.goals
    starts = MAX_EPISODES if goals is None else require_count("the number of goals", len(goals.pairs), MAX_EPISODES, 3)
    reserved = max(min(budget // _FRESH_SHARE, starts // 3), 1)

    def play(places: Sequence[int], episodes: int) -> dict[int, Totals]:
        going_on = loop.episodes.extend([entrants[place] for place in places], episodes, failures.add)
        return {entrants.index(each): each.totals for each in going_on}

    finish = race(play, len(entrants), budget - reserved, starts - reserved)
    played = [each.played for each in entrants]
    fresh = min(budget - sum(played), max(reserved, _ENOUGH_FRESH), starts - max(played))
    # A winner that fails now gives way to the next. `failures` raises once there is none.
    while not loop.episodes.extend(
        [winner := Entrant(entrants[finish.order[0]].controller, max(played))], fresh, failures.add
    ):
        del finish.order[0]
    return finish, winner


def _summed_up(loop: ClosedLoop, finish: Finish, winner: Entrant, failures: Failures) -> Run:
    racers = [loop.entrants[place] for place in finish.order]
    judge_alike(shown := [winner, *racers[1:]])
    run, standings = loop.summed_up(shown, failures), []
    for rank, (place, racer) in enumerate(zip(finish.order, racers, strict=True), start=1):
        for metric, terms in episode_terms(racer)[0].items() if racer.played else ():
            if metric in _RACED:
                run.terms[racer.model_id][column(metric, output=IN_RACE)] = racer.placed(terms, len(run.contexts.ids))
        episodes = racer.played + (winner.played if rank == 1 else 0)
        is_leader = rank == 1 or place not in finish.clear_losers
        standings.append(Standing(model_id=racer.model_id, rank=rank, episodes=episodes, leader=is_leader))
    if run.trajectories is not None and (raced := racers[0]).played:
        for name in run.trajectories.PATHS:
            getattr(run.trajectories, name)[0, : raced.played] = raced.totals[name]
    notes = [fact("fresh episodes", episodes=winner.played)] if len(racers) > 1 else []
    return run.with_record(study=RankingRecord(standings=standings), notes=[*notes, *run.record.notes])


@study(Topic.EPISODES | Topic.PLANNING | Topic.STATISTICS, positional=("planner", "seed"), without=["episodes"])
def rank_models(models: Models, env: str | Env, budget: int = 240, *, options: Options) -> Result:
    """Race many models on the same starts, and drop those that fall behind.

    `result.table` is in order of `rank`, and says how many `episodes` each model played and whether it is a `leader`:
    one that can't be told from the winner. The winner's figures come from fresh episodes, so being chosen doesn't
    inflate them.

    Args:
        models: `WAMAdapter`s or `ActionPredictorAdapter`s.
        env: An id, or an env with its wrappers.
        budget: The most episodes to play, over all models. Ten for each model is a good start, and three the least.

    Raises:
        ModelError: If a model fails. The others race on, and its `result` attribute has them.
    """
    if not (listed := model_list(models)):
        raise WamprobeError("there are no models to rank")
    fewest = (FEWEST_EPISODES + 1) * len(listed)
    budget = require_count("budget, at three episodes or more for each model,", budget, MAX_EPISODES, fewest)
    environment, _ = with_suite(options.environment(env), options.suite, min(budget // 2 + 2, MAX_PAIRS), options.seed)
    loop, failures = ClosedLoop(listed, environment, replace(options, controls=())), Failures(listed)
    with closing(loop.environment):
        run = _summed_up(loop, *_raced(loop, budget, failures), failures)
    result = Result(run.with_record(settings=run.record.settings | {"budget": budget}))
    failures.raise_with(result)
    return result
