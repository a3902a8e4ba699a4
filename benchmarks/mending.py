"""Does `mend` mend, and does it name the right cause? Rewrites tables in docs/validity.md.

Usage: mending.py [PART ...]. The parts are `data`, `capacity`, `null` and `others`; with none, all run.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice, product

import gymnasium as gym
import numpy as np
from field_models import collect as collect_outside
from networks import MLP, Recipe, collect, env_id, fitted
from pages import rewrite_table

import wamprobe_gym as wp

TASKS, SEEDS, POOR = ("BlockPush", "GripperCatch"), 3, 0.35
WITH_REWARDS = ("states", "actions", "next_states", "rewards")
QUIET = {"progress": False, "cores": 1}


def with_extra(own, extra, names=("states", "actions", "next_states")):
    new = extra.transitions()
    return [np.concatenate([ours, new[name]]) for ours, name in zip(own, names, strict=True)]


def trainer(recipe, **settings):
    own = collect(recipe.task, recipe.transitions, recipe.coverage, recipe.seed)
    return lambda extra: wp.from_step(fitted(recipe, *with_extra(own, extra), **settings), "network")


def outcome(label, result, planner=None):
    """Success is measured once more, on 200 further starts."""
    env, causes = result._run.record.settings["env"], result.causes
    after = wp.evaluate_closed_loop(result.model, env, planner, 200, 999, controls=()).table.closed_loop_success
    found = {"cause": "none" if causes.empty else causes.cause[0], "after": after.iloc[0]}
    found |= {
        "before": result.table.closed_loop_success.get("before-mending", result.table.closed_loop_success.iloc[0])
    }
    found |= {"steps": result.rounds.simulator_steps.max(), **result.remedies.set_index("remedy").estimate}
    print(label, found, [(each.part, each.after) for each in result._run.record.study.fits], flush=True)
    return found


def poor_recipes(task, coverage):
    """The first seeds whose networks succeed in under 35% of episodes. The two kinds of features take turns."""
    for seed in count():
        recipe = Recipe(task, 300, coverage, ("relative", "absolute")[seed % 2], 64, "huber", seed)
        model = wp.from_step(fitted(recipe, *collect(task, recipe.transitions, coverage, recipe.seed)), "network")
        if (
            wp.evaluate_closed_loop(model, env_id(task), episodes=50, controls=()).table.closed_loop_success.iloc[0]
            < POOR
        ):
            yield recipe


def mended(recipe):
    return outcome(recipe, wp.mend(trainer(recipe), env_id(recipe.task), seed=recipe.seed, **QUIET))


def too_small(job):
    """A linear model, or a network with two units."""
    task, hidden, seed = job
    train = trainer(Recipe(task, 1000, "random", "absolute", 0, "huber", seed), hidden=hidden, updates=2000)
    planner = wp.planners.CEM(samples=64, iterations=3)
    return outcome(job, wp.mend(train, env_id(task), seed=seed, planner=planner, **QUIET), planner)


def ignoring(seed):
    """It looks at the new data, and then trains on the old from another random start."""
    recipe, starts = Recipe("GripperCatch", 300, "mixed", "relative", 16, "huber", seed), np.random.default_rng(seed)
    own = collect(recipe.task, recipe.transitions, recipe.coverage, seed)

    def train(extra):
        extra.transitions()
        return wp.from_step(fitted(recipe, *own, updates=400, seed=starts.integers(2**31)), "network")

    result = wp.mend(
        train, env_id(recipe.task), 2000, seed=seed, planner=wp.planners.CEM(samples=32, iterations=2), **QUIET
    )
    gains = result.remedies.set_index("remedy")
    print(
        seed,
        result.rounds.estimate.tolist(),
        gains[["gain", "lower", "trainings"]].values.round(2).tolist(),
        flush=True,
    )
    return "data" in set(result.causes.cause) or gains.lower.get("own control", 0) > 0


def half_cheetah():
    states, actions, following, rewards, _ = collect_outside("HalfCheetah", 1000)

    def train(extra):
        seen, taken, later, paid = with_extra((states, actions, following, rewards), extra, WITH_REWARDS)
        network = MLP(np.c_[seen, taken], np.c_[later - seen, paid], hidden=(128, 128), updates=6000)

        def step(states, actions):
            output = network(np.c_[states, actions])
            return states + output[:, :-1], output[:, -1]

        return wp.from_step(step, "network", outputs=("states", "rewards"))

    return wp.mend(train, "HalfCheetah-v5", steps=200, **QUIET)


def from_pixels():
    """Its encoder is linear, and learns from which action lies between two frames. It never sees a state."""
    rng, rows = np.random.default_rng(0), []
    draw = gym.make(env_id("PointMass")).unwrapped
    for seed in range(10):
        draw.reset(seed=seed)
        for action in rng.uniform(-1, 1, (4, 2)):
            before = draw.draw_states(draw.state[None], (32, 32), ())[0]
            draw.step(action)
            rows.append((before, action, draw.draw_states(draw.state[None], (32, 32), ())[0]))
    own = [np.array(part) for part in zip(*rows, strict=True)]

    def train(extra):
        frames, actions, later = with_extra(own, extra, ("frames", "actions", "next_frames")) if extra else own
        pixels, changes = frames.reshape(len(frames), -1) / np.float32(255), (later.astype("f") - frames) / 255
        changes = changes.reshape(pixels.shape)
        weights = np.linalg.solve(changes.T @ changes + np.eye(changes.shape[1]), changes.T @ actions).astype("f")
        network = MLP(np.c_[pixels @ weights, actions], changes @ weights, hidden=(32, 32), updates=2000)
        return wp.from_latent(
            lambda frames: frames.reshape(len(frames), -1) / np.float32(255) @ weights,
            lambda latents, actions: latents + network(np.c_[latents, actions]),
            "latent",
            inputs="frames",
            image_size=(32, 32),
            goal_distance=True,
        )

    return wp.mend(train, env_id("PointMass"), 5000, episodes=50, **QUIET)


def other_rows(name, result):
    print(result, flush=True)
    for row in result.remedies.itertuples():
        places = 2 if row.outcome == "success" else 0
        estimate, gain, lower, upper = (f"{each:.{places}f}".replace("-", "−") for each in row[2:6])
        cause = "" if row.Index else result.causes.cause[0] if len(result.causes) else "none"
        counts = f"{row.transitions:,}", f"{row.simulator_steps:,}"
        yield [name * (not row.Index), row.remedy, *counts, estimate, f"{gain} ({lower} to {upper})", cause]


def mean_of(found, name):
    return f"{np.mean([each[name] for each in found if name in each]):.2f}"


if __name__ == "__main__":
    parts = sys.argv[1:] or ["data", "capacity", "null", "others"]
    with ProcessPoolExecutor() as pool:
        if "data" in parts:
            rows = []
            for task, coverage in product(TASKS, ("random", "demonstrations")):
                found = list(pool.map(mended, islice(poor_recipes(task, coverage), SEEDS)))
                means = [mean_of(found, name) for name in ("before", "after", "random play")]
                steps, causes = np.mean([each["steps"] for each in found]), Counter(each["cause"] for each in found)
                rows.append([task, coverage, *means, f"{steps:,.0f}", f"{causes['data']} of {SEEDS}"])
            header = [
                "Task",
                "First data",
                "Success before",
                "After",
                "With random play",
                "Simulator steps",
                "Cause `data`",
            ]
            rewrite_table("mended", header, rows)
        if "capacity" in parts:
            rows = []
            for task, (name, hidden) in product(TASKS, {"linear": (), "two hidden units": (2,)}.items()):
                found = list(pool.map(too_small, [(task, hidden, seed) for seed in range(SEEDS)]))
                causes = Counter(each["cause"] for each in found)
                rows.append(
                    [task, name, mean_of(found, "before"), mean_of(found, "after"), f"{causes['capacity']} of {SEEDS}"]
                )
            rewrite_table("capacity", ["Task", "Model", "Success before", "After", "Cause `capacity`"], rows)
        if "null" in parts:
            credited = list(pool.map(ignoring, range(20)))
            rewrite_table("null", ["Runs", "Credited with a gain"], [[len(credited), sum(credited)]])
    if "others" in parts:
        rows = [*other_rows("HalfCheetah, return", half_cheetah()), *other_rows("Pixels, success", from_pixels())]
        rewrite_table("remedies", ["", "New data", "Transitions", "Simulator steps", "Outcome", "Gain", "Cause"], rows)
