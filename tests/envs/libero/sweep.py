"""The long checks behind the figures in docs/libero.md. The test suite runs a sample of each.

python tests/envs/libero/sweep.py tasks | experts | parity | challenge | closed-loop | protocol | draft
"""

import sys
from collections import Counter

import numpy as np
from libero_support import (
    ENV_ID,
    SEEDS,
    DawdlingExpert,
    Recorded,
    Stock,
    challenge_shares,
    episode_gap,
    make,
    physics,
    reference_gap,
    solves,
    stock_protocol_steps,
)

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.tasks import SUITE_SIZES
from wamprobe_gym.models.baselines.lineups import pixel_baselines


def tasks():
    """Every task resets, steps and restores exactly, and starts where stock does."""
    gaps = {}
    for task in (f"{suite}/{index}" for suite, size in SUITE_SIZES.items() for index in range(size)):
        with make(task) as env:
            wp.check_snapshot(env)
            env.reset(seed=3, options={"init_state": 49})
            (model, data), (their_model, their_data) = physics(env), physics(Stock(task).start(3, 49))
            assert np.array_equal(model.body_pos, their_model.body_pos), task
            assert np.array_equal(model.body_quat, their_model.body_quat), task
            gaps[task] = np.abs(data.qpos - their_data.qpos).max()
        print(f"{task} qpos {gaps[task]:.1e}", flush=True)
    print(f"{len(gaps)} tasks passed; the settled qpos is within {max(gaps.values()):.1e} of stock's")


def experts():
    for task in SEEDS:
        env = make(task)
        episodes = [solves(env, init_state) for init_state in range(50)]
        steps = [len(states) - 1 for states, solved in episodes if solved]
        print(f"{task}: {len(steps)} of 50, in {min(steps)} to {max(steps)} steps", flush=True)


def parity():
    for task, seed in SEEDS.items():
        env, stock = make(task), Stock(task)
        qpos = max(reference_gap(env, stock, seed, index) for index in range(10))
        gaps, ours, theirs = np.array([episode_gap(env, stock, seed, index) for index in range(10)], float).T
        print(
            f"{task}: reference qpos {qpos:.1e}; over whole episodes, effector "
            f"{gaps.max():.1e} m, success {np.abs(ours - theirs).max():.0f} steps apart",
            flush=True,
        )


def challenge():
    for task in SEEDS:
        log = wp.record(ENV_ID, suite="challenge", contexts=48, env_kwargs={"task": task})
        unequal, moving = challenge_shares(log)
        print(
            f"{task}: unequal returns {unequal:.0%}, moves an object {moving:.0%}",
            Counter(log.phases.tolist()),
        )
        print(f"  branches that succeed: {(log.returns == 1).sum()} of {log.returns.size}")
        findings = wp.evaluate([Recorded(log, frozen=True), Recorded(log, frozen=False)], log).findings
        print(findings[["model_id", "finding", "metric"]].to_string(), flush=True)


def closed_loop():
    for task in SEEDS:
        controls = ["oracle", "policy-alone"]
        result = wp.evaluate_closed_loop([], ENV_ID, episodes=40, seed=7, controls=controls, env_kwargs={"task": task})
        shown = result.intervals.query("metric in ['closed_loop_success', 'steps_to_success']")
        print(task, shown.round(3).to_string(), sep="\n", flush=True)


def protocol():
    """Under openpi's: all 50 episodes of one task, and the fixtures after five resets of every task but libero_90's."""
    policy = DawdlingExpert(make("spatial-task0"))
    ours = wp.evaluate_libero_suite(
        policy, "libero_spatial", "openpi", tasks=[0]
    ).per_context.steps_to_success.to_numpy()
    theirs = stock_protocol_steps("spatial-task0", policy, 50)
    print(
        f"successes {np.isfinite(ours).sum()} and {np.isfinite(theirs).sum()}; other outcomes in episodes",
        np.flatnonzero(np.isnan(ours) != np.isnan(theirs)),
    )
    print(f"steps of success at most {np.nanmax(np.abs(ours - theirs))} apart", flush=True)
    for task in (f"{suite}/{index}" for suite, size in SUITE_SIZES.items() if size == 10 for index in range(size)):
        with make(task, starts="openpi") as env:
            if len(env.reset(seed=4)[0]) > len(env.unwrapped.state):
                stock = Stock(task)
                models = [physics(stock.start(None if episode else 7, episode, settling=0))[0] for episode in range(5)]
                print(task, np.array_equal(physics(env)[0].body_pos, models[-1].body_pos), flush=True)


def draft():
    """The broken frame models' findings, under both qualities."""
    for quality in ("draft", "stock"):
        kwargs = {"task": "object-task0", "render_quality": quality}
        found = wp.evaluate(pixel_baselines(), ENV_ID, contexts=12, env_kwargs=kwargs).findings
        print(quality, found.groupby("model_id").finding.agg(lambda names: sorted(set(names))).to_dict(), flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (tasks, experts, parity, challenge, closed_loop, protocol, draft)
    }
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(f"usage: sweep.py {' | '.join(parts)}")
    parts[sys.argv[1]]()
