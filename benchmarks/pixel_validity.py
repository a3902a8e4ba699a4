"""Do verdicts, causes and rankings hold for trained models of pixels? Rewrites the tables in docs/validity.md.

Usage: pixel_validity.py [TASK ...]. TwoRoom needs stable-worldmodel and Navigation needs miniworld, so each task may be
run in its own environment; the tables are written once all are there. It takes about two hours of one core. What is
finished is kept in runs/pixels: delete that to start again.
"""

import json
import sys
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import torch
from pages import rewrite_table
from pixel_networks import KEPT, TASKS, model_of, recipes
from scipy.stats import spearmanr

import wamprobe_gym as wp
from wamprobe_gym.experiments.causes.explaining import Explaining
from wamprobe_gym.planners import CEM, RandomShooting

SETS, RACES, TRUTH_SEED = {0: "tuned on", 1: "held out"}, 3, 100
TRUTH_EPISODES = {"PointMass": 100, "TwoRoom": 40, "Navigation": 100}  # TwoRoom draws slowly


def kept(name, work):
    if not (path := KEPT / f"{name}.json").exists():
        began = time.process_time()
        path.write_text(json.dumps(work()))
        print(f"{name}, {time.process_time() - began:.0f} s: {path.read_text()}", flush=True)
    return json.loads(path.read_text())


def as_in_a_diagnosis(task):
    return TASKS[task] | {"planner": CEM(samples=32, iterations=2), "execute_prefix": 1 + (task == "Navigation")}


def diagnosed(model, task, *, seeks_causes=True, **options):
    # The search for causes takes most of the time, and changes no verdict.
    with nullcontext() if seeks_causes else mock.patch.object(Explaining, "explain"):
        result = wp.diagnose(model, progress=False, **TASKS[task], **options)
    causes = result.causes
    return {
        "useful": result.verdicts.useful.iloc[0],
        "cause": "" if causes.empty else "none" if causes.message[0].startswith("No single") else causes.cause[0],
        "message": "" if causes.empty else causes.message[0],
        "seen": result.table.closed_loop_success.iloc[0],
        "findings": sorted(set(result.findings.finding)),
    }


def measured(recipe):
    """Its success is measured on episodes that neither `diagnose` nor a race plays."""

    def success():
        options = as_in_a_diagnosis(recipe.task) | {"episodes": TRUTH_EPISODES[recipe.task], "seed": TRUTH_SEED}
        options |= {"controls": ()}
        return {"success": wp.evaluate_closed_loop(model_of(recipe), **options).table.closed_loop_success.item()}

    label = f"{recipe.task}-{recipe.name}"
    found = kept(f"success-{label}", success)
    found |= kept(f"diagnosis-{label}", lambda: diagnosed(model_of(recipe), recipe.task, seeks_causes=False))
    return recipe._asdict() | {"name": recipe.name} | found


def raced(task, seed):
    def ranks():
        models = [model_of(recipe) for each in SETS for recipe in recipes(task, each)]
        return wp.rank_models(models, seed=seed, **as_in_a_diagnosis(task)).table["rank"].to_dict()

    return kept(f"race-{task}-{seed}", ranks)


def faults(task, axis):
    """The kind of model, the cause, a name, and the arguments of the model and of the study."""
    other = torch.eye(2)[1 - axis]

    def backward(future, goal):
        return (future.latents[:, -1] - goal).norm(dim=1)

    if task == "Navigation":
        mixed_up = torch.tensor([[0, 2, 1], [1, 0, 2]][axis])
        yield "latent", "wiring", "two moves swapped", {"actions": lambda plans: mixed_up[plans.long()]}, {}
        yield (
            "latent",
            "dynamics",
            "one turn taken for the other",
            {"actions": lambda plans: torch.where(plans > 0, 1 + axis, 0)},
            {},
        )
        yield "latent", "value", "a cost taken for a score", {"score": backward}, {}
        return
    yield "latent", "wiring", "an action negated", {"actions": lambda plans: plans * (2 * other - 1)}, {}
    yield "frames", "dynamics", "an action ignored", {"actions": lambda plans: plans * other}, {}
    yield "frames", "value", "the Euclidean distance", {}, {"frame_distance": "euclidean"}
    if task == "TwoRoom":
        return

    def late_noise(latents):
        return latents + 3 * torch.sin(1e3 * latents) * (torch.arange(latents.shape[1]) > 1 + axis)[:, None]

    def one_axis(future, goal):
        return -(future.latents[:, -1] - goal)[:, axis].abs()

    yield "latent", "wiring", "frames flipped", {"frames": lambda frames: frames.flip(-1 - axis)}, {}
    yield "frames", "wiring", "actions swapped", {"actions": lambda plans: plans.flip(-1)}, {}
    yield "frames", "wiring", "predictions flipped", {"predictions": lambda frames: frames.flip(-1 - axis)}, {}
    yield "latent", "dynamics", "an action ignored", {"actions": lambda plans: plans * other}, {}
    yield "latent", "dynamics", "only the size of actions", {"actions": lambda plans: plans.abs() * (1 - 2 * axis)}, {}
    yield "latent", "value", "a cost taken for a score", {"score": backward}, {}
    yield "latent", "value", "half of the goal", {"score": one_axis}, {}
    yield "latent", "horizon", "noise in the last steps", {"predictions": late_noise}, {}
    yield "latent", "search", "a few random candidates", {}, {"planner": RandomShooting(samples=3 + axis)}


def planted(task, seed):
    sound = {recipe.kind: recipe for recipe in recipes(task, seed)}  # the last of each kind is the best
    for kind, cause, name, fault, options in faults(task, seed):
        model = model_of(sound[kind], **fault)
        found = kept(f"planted-{task}-{seed}-{kind}-{name}", lambda: diagnosed(model, task, **options))  # noqa: B023
        yield found | {"task": task, "seed": seed, "planted": cause}


def report(networks, races, plants):
    bands = np.select([networks.success <= 0.3, networks.success < 0.85], ["30% or less", "Between"], "85% or more")
    rows = [
        [band, label, len(own), *((own.useful == said).sum() for said in ("fails", "inconclusive", "no fault found"))]
        for band in ("30% or less", "Between", "85% or more")
        for seed, label in SETS.items()
        for own in [networks[(bands == band) & (networks.seed == seed)]]
    ]
    rewrite_table("pixel verdicts", ["Success", "Set", "Models", "Fails", "Inconclusive", "No fault found"], rows)
    rows = []
    for task, own in networks.groupby("task", sort=False):
        found = [spearmanr([-ranks[name] for name in own.name], own.success)[0] for ranks in races[task]]
        best = spearmanr(own.success.rank(method="first"), own.success)[0]
        span = f"{own.success.min():.2f} to {own.success.max():.2f}"
        rows.append(
            [task, len(own), span, f"{np.mean(found):.2f} ({min(found):.2f} to {max(found):.2f})", f"{best:.2f}"]
        )
    rewrite_table(
        "pixel races", ["Task", "Models", "Their success", "Rank correlation", "The most that ties allow"], rows
    )
    harmful, rows = plants[plants.cause != ""], []
    for cause in [*plants.planted.unique(), "all"]:
        own, everyone = (each[(each.planted == cause) | (cause == "all")] for each in (harmful, plants))
        right = (f"{(part.cause == part.planted).sum()} of {len(part)}" for s in SETS for part in [own[own.seed == s]])
        rows.append([cause, len(everyone), *right])
    rewrite_table(
        "pixel causes", ["Planted cause", "Faults", *(f"Named first, {each}" for each in SETS.values())], rows
    )


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    tasks = sys.argv[1:] or list(TASKS)
    networks, plants = [], []
    for seed in SETS:
        for task in tasks:
            networks += map(measured, recipes(task, seed))
            plants += planted(task, seed)
    races = {task: [raced(task, seed) for seed in range(RACES)] for task in tasks}
    if tasks == list(TASKS):
        report(pd.DataFrame(networks), races, pd.DataFrame(plants))
