"""How wrong a model is on collected episodes, and where. They are played again by their stored actions."""

import math
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wamprobe_gym.control.controller import Controller, Decisions, decision_ids
from wamprobe_gym.control.episodes import EpisodeLoop, EpisodePlan
from wamprobe_gym.core.arrays import Array, batches, concatenate_nests
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.task import DEFAULT_RESOLUTION
from wamprobe_gym.evaluators.metric import ratio
from wamprobe_gym.experiments.episodes import Episodes
from wamprobe_gym.experiments.mending.misses import Miss, misses
from wamprobe_gym.experiments.mending.other_starts import OtherStarts
from wamprobe_gym.models.runner import ModelRunner, uses_frames
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.records.mending import Fit
from wamprobe_gym.results.experience import Experience, columns_of
from wamprobe_gym.results.summary import number

_MOST_STEPS, _SAMPLES, _SAMPLES_AS_ARRAYS = 4000, 400, 4000
_FEWEST_MOVING = 10


def _stored_actions(experience: Experience) -> tuple[Array, Array, Array]:
    """Of some episodes from all over it: their numbers, their lengths, and their actions with the last one held."""
    columns = columns_of(experience)
    played = np.flatnonzero(~columns["is_plan"])
    indices, firsts, lengths = np.unique(columns["episode"][played], return_index=True, return_counts=True)
    some = np.linspace(0, len(indices) - 1, min(math.ceil(_MOST_STEPS / lengths.mean()), len(indices))).astype(int)
    steps = np.minimum(np.arange(lengths.max()), lengths[some, None] - 1)
    return indices[some], lengths[some], columns["actions"][played[firsts[some, None] + steps]]


def _along(
    controller: Controller, plan: EpisodePlan, actions: Array, lengths: Array, *begun: Any
) -> list[tuple[dict[str, Miss], Array]]:
    """At each decision: the misses of one step of the model, and the phases."""
    simulator, starts, seeds = begun
    skip, found = controller.model.capabilities.frame_skip, []
    phase_of = next(filter(None, (each.phase_of for each in simulator.task.suites.values())), None)
    loop = EpisodeLoop.begin(simulator, controller, starts, seeds, int(lengths.max()), plan.is_random)
    while len(loop.rows):
        now = replace(loop.situations, ids=decision_ids(seeds[loop.rows], loop.taken))
        if is_recurrent(controller.model):
            now = ModelRunner(controller.model, now).remembered
        ahead = actions[loop.rows, None, loop.taken : loop.taken + controller.prefix]
        if len(stored := np.flatnonzero(loop.taken + skip <= lengths[loop.rows])):
            some, step = now[stored], ahead[stored, :, :skip]
            futures = simulator.rollout(some.starts, step, observe=True)
            phases = phase_of(some.starts.state, some.starts.scene_goal) if phase_of else np.full(len(some), "")
            found.append((misses(controller, some, step, futures), np.asarray(phases)))
        deque(loop.execute(Decisions.given(ahead)._replace(memory=now.memory), simulator.advance), 0)
    return found


def _misses_on(experience: Experience, episodes: Episodes, controller: Controller) -> tuple[dict[str, Miss], Array]:
    (indices, lengths, actions), found = _stored_actions(experience), []
    declared = controller.model.capabilities
    is_cheap = episodes.environment.simulator.vectorised and not uses_frames(declared)
    every = rounded_up(math.ceil(lengths.sum() / (_SAMPLES_AS_ARRAYS if is_cheap else _SAMPLES)), declared.frame_skip)
    controller = replace(controller, prefix=every)
    for rows in batches(len(indices), episodes.piece_size(controller)):
        play = partial(_along, controller, episodes.plan, actions[rows], lengths[rows])
        found += episodes.played_by(controller, indices[rows], play)
    parts, phases = concatenate_nests(found) if found else ({}, np.zeros(0))
    return {name: Miss(*both) for name, both in parts.items()}, phases


def fits_on(experience: Experience, starts: OtherStarts, before: Controller | None, after: Controller) -> list[Fit]:
    """For each part that moves in those episodes."""
    with starts.in_use() as episodes:
        later, phases = _misses_on(experience, episodes, after)
        earlier = _misses_on(experience, episodes, before)[0] if before else {}
    fits = []
    for name, (error, motion) in later.items():
        if (motion > after.task.resolution.get(name, DEFAULT_RESOLUTION)).sum() < _FEWEST_MOVING:
            continue
        known: dict[str, Any] = {"before": None}
        if name in earlier and (total := (own := earlier[name]).error.sum()):
            share, phase = max((own.error[phases == each].sum() / total, each) for each in np.unique(phases).tolist())
            known = {"before": number(ratio(total, own.motion.sum())), "phase": phase, "share_in_phase": number(share)}
        fits.append(Fit(part=name, after=number(error.sum() / motion.sum()), **known))
    return fits
