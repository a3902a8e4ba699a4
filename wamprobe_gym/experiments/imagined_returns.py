"""An actor's episodes inside its own model, beside its real ones."""

import math
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from wamprobe_gym.control.agent import Agent, AgentParts
from wamprobe_gym.control.controller import decision_ids
from wamprobe_gym.control.returns_that_follow import marked_steps
from wamprobe_gym.core.actions import action_shape
from wamprobe_gym.core.arrays import Array, batches
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.evaluators.statistics import student_t
from wamprobe_gym.experiments.episodes import Entrant, Episodes
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.records.diagnosis import ImaginedReturn
from wamprobe_gym.results.summary import number

_NOTABLE_SHARE = 0.1  # of how far apart good and blind play lie


def imagined_rewards(episodes: Episodes, actor: Entrant) -> Array | None:
    """`[episodes, marked steps]`, summed so far. None if its model gives no rewards, or can't go on for so long."""
    controller, simulator, marks = actor.controller, episodes.environment.simulator, marked_steps(episodes.plan.steps)
    declared, space, parts = controller.model.capabilities, simulator.action_space, []
    if "rewards" not in declared.outputs and ("states" not in declared.outputs or controller.task.score is None):
        return None
    for rows in batches(actor.played, declared.batch_size or 256):
        starts, seeds = episodes.starts(controller, np.arange(rows.start, rows.stop))
        situations = Situations(starts, decision_ids(seeds, 0), controller.task, space, simulator)
        agent = Agent(ModelRunner(controller.model, situations, allow_non_finite=True), seeds, AgentParts())
        one = (int(space.n),) if isinstance(space, spaces.Discrete) else action_shape(space)
        try:
            rewards = agent.policy_play(np.zeros((len(seeds), 1, marks[-1], *one)), to_the_end=True)[1][:, 0]
        except ModelError:
            return None
        parts.append(np.where(agent.stages.diverged[:, None], np.nan, rewards.cumsum(axis=1)[:, marks - 1]))
    return np.concatenate(parts)


def imagined_returns(actor: Entrant, imagined: Array, steps: int, lead: float) -> Iterator[ImaginedReturn]:
    """`lead` is the best known return, less the best blind one."""
    kept = ~np.isnan(imagined).any(axis=1)
    for step, ours, real in zip(marked_steps(steps), imagined[kept].T, actor.totals["earned"][kept].T, strict=True):
        if len(gaps := ours - real) < 2:
            return
        gap, half = gaps.mean(), student_t(len(gaps)) * gaps.std(ddof=1) / math.sqrt(len(gaps))
        figures = {"imagined": ours.mean(), "real": real.mean(), "lower": gap - half, "upper": gap + half}
        is_apart = bool(abs(gap) > max(half, _NOTABLE_SHARE * (lead or abs(real.mean()))))
        numbers = {name: number(value) for name, value in figures.items()}
        yield ImaginedReturn(model_id=actor.model_id, step=int(step), is_apart=is_apart, **numbers)
