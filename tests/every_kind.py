"""A small run of each kind, for the tests of how runs are shown."""

from functools import cache

import numpy as np
from support import BLOCKPUSH, HOSTILE, POINTMASS, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.planners import RandomShooting

SMALL = {"planner": RandomShooting(samples=16, horizon=3), "episodes": 12, "steps": 12}


def awkward():
    return [gliding(-0.1, HOSTILE), gliding(0.2, "long" * 30)]


def many(count):
    return [gliding(speed, f"checkpoint-{place}") for place, speed in enumerate(np.linspace(-0.3, 0.3, count))]


def half_blind():
    return wp.from_latent(lambda states: states[:, :2], lambda latents, a: latents + 0.03 * a, inputs="states")


def heading(pace):
    return lambda observation: np.clip(4 * (observation[2:] - observation[:2]), -pace, pace)


def fitted_speed(extra):
    if not extra:
        return -0.25
    new = extra.transitions()
    return ((new["next_states"] - new["states"]) * new["actions"]).sum() / (new["actions"] ** 2).sum()


def closed_loop():
    offline = wp.evaluate(awkward(), POINTMASS, contexts=12)
    return wp.evaluate_closed_loop(awkward(), POINTMASS, budgets=[4, 16], offline=offline, **SMALL)


STUDIES = {
    "one model": lambda: wp.evaluate(gliding(0.1, HOSTILE), POINTMASS, contexts=12),
    "baselines": lambda: wp.evaluate(wp.baselines(BLOCKPUSH), BLOCKPUSH, contexts=12),
    "frames": lambda: wp.evaluate([*awkward(), *pixel_baselines()[2:]], POINTMASS, contexts=12),
    "latents": lambda: wp.evaluate(half_blind(), BLOCKPUSH, contexts=40),
    "100 models": lambda: wp.evaluate(many(100), POINTMASS, contexts=12),
    "closed loop": closed_loop,
    "diagnosis": lambda: wp.diagnose(gliding(-0.25, HOSTILE), POINTMASS, contexts=12, **SMALL),
    "14 diagnoses": lambda: wp.diagnose([*many(12), *awkward()], POINTMASS, contexts=12, **SMALL),
    "ranking": lambda: wp.rank_models([*many(43), *awkward()], POINTMASS, 400, SMALL["planner"], steps=12),
    "robustness": lambda: wp.evaluate_robustness(
        gliding(),
        POINTMASS,
        {HOSTILE: {"physics": {"speed": 0.05}}, "fast": {"physics": {"speed": 0.5}}},
        contexts=12,
        **SMALL,
    ),
    "policies": lambda: wp.rank_policies(
        {HOSTILE: heading(1), "steady": heading(0.2), "slow": heading(0.1)}, gliding(0.2), POINTMASS, 20
    ),
    "mending": lambda: wp.mend(lambda extra: gliding(fitted_speed(extra), HOSTILE), POINTMASS, 200, **SMALL),
    "action chunks": lambda: wp.evaluate_action_chunks(homing(model_id=HOSTILE), POINTMASS, contexts=12),
}


@cache
def result_of(name):
    return STUDIES[name]()
