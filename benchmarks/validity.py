"""Which figures predict that a trained network controls? Rewrites the tables in docs/validity.md.

It takes about an hour of processor time. What is finished is kept in runs/validity: delete that to start again.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from networks import RULES, env_id, model_of, recipes, train
from pages import rewrite_table
from scipy.stats import spearmanr

import wamprobe_gym as wp

KEPT = Path(__file__).parents[1] / "runs/validity"
RACES, TRUTH_SEED = 20, 100
# 1 where higher should be better. For the gain, it is nearer to 1 that should be.
SIGNS = {
    "validation loss": -1,
    "effect_error_object": -1,
    "effect_error_effector": -1,
    "effect_error": -1,
    "state_fde": -1,
    "action_dependence": 1,
    "effect_gain": 1,
    "branch_retrieval": 1,
    "candidate_ranking_pairwise_accuracy": 1,
    "top1_regret": -1,
    "optimism": -1,
}


def kept(name, work):
    if not (path := KEPT / f"{name}.json").exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def measured(recipe):
    """Its success is measured on episodes that neither `diagnose` nor a race plays."""

    def success():
        loop = wp.evaluate_closed_loop(
            model_of(recipe), env_id(recipe.task), episodes=100, seed=TRUTH_SEED, controls=()
        )
        return {"success": loop.table.closed_loop_success.item(), "validation loss": train(recipe)[1]}

    def diagnosis():
        result = wp.diagnose(model_of(recipe), env_id(recipe.task))
        row, causes = result.table.iloc[0], result.causes
        figures = {name: row.get(f"{name}_without_flags", row.get(name, np.nan)) for name in list(SIGNS)[1:]}
        cause = "" if causes.empty else "none" if causes.message[0].startswith("No single") else causes.cause[0]
        return figures | {
            "useful": result.verdicts.useful.iloc[0],
            "open loop": result.profile.verdicts.useful.iloc[0],
            "cause": cause,
        }

    label = f"{recipe.task}-{recipe.name}"
    return (
        recipe._asdict()
        | {"name": recipe.name}
        | kept(f"success-{label}", success)
        | kept(f"diagnosis-{label}", diagnosis)
    )


def raced(job):
    task, seed = job

    def ranks():
        models = [model_of(recipe) for recipe in recipes(task)]
        return wp.rank_models(models, env_id(task), 10 * len(models), seed=seed).table["rank"].to_dict()

    return kept(f"race-{task}-{seed}", ranks)


def correlation(values, success):
    """Spearman's, with a 95% interval from resampling the networks. `values` has a row for each seed."""
    values, success, rng = np.atleast_2d(values), np.asarray(success), np.random.default_rng(0)
    if np.isnan(values).all():
        return "–"
    draws = ((rng.integers(len(values)), rng.integers(len(success), size=len(success))) for _ in range(2000))
    lower, upper = np.nanquantile(
        [spearmanr(values[seed, rows], success[rows])[0] for seed, rows in draws], [0.025, 0.975]
    )
    return f"{np.mean([spearmanr(row, success)[0] for row in values]):.2f} ({lower:.2f} to {upper:.2f})".replace(
        "-", "−"
    )


def report(table, races):
    table["effect_gain"] = -(table.effect_gain - 1).abs()
    tasks = {task: own.set_index("name") for task, own in table.groupby("task", sort=False)}
    orders = {
        task: np.array([[-ranks[name] for name in own.index] for ranks in races[task]]) for task, own in tasks.items()
    }
    rows = [
        ["`rank_models`, ten episodes each", *(correlation(orders[task], own.success) for task, own in tasks.items())]
    ]
    for name, sign in SIGNS.items():
        label = name.capitalize() if " " in name else f"`{name}`"
        rows.append([label, *(correlation(sign * own[name].to_numpy(), own.success) for own in tasks.values())])
    rewrite_table("correlations", ["Correlation with success", *tasks], rows)

    picks = {
        task: own.success.to_numpy()[orders[task].argmax(axis=1)] >= own.success.max() - 0.1 - 1e-9
        for task, own in tasks.items()
    }
    lowest = (min(spearmanr(order, own.success)[0] for order in orders[task]) for task, own in tasks.items())
    rows = [
        [f"Seeds of {RACES} in which the winner is within 0.1 of the best", *(each.sum() for each in picks.values())],
        ["Networks of 24 that are", *((own.success >= own.success.max() - 0.1 - 1e-9).sum() for own in tasks.values())],
        ["Lowest correlation in any seed", *(f"{value:.2f}" for value in lowest)],
    ]
    rewrite_table("races", ["", *tasks], rows)

    bands = np.select([table.success <= 0.3, table.success < 0.85], ["30% or less", "Between"], "85% or more")
    rows = [
        [
            band,
            len(own),
            *((own.useful == said).sum() for said in ("fails", "inconclusive", "no fault found")),
            (own["open loop"] == "fails").sum(),
        ]
        for band in ("30% or less", "Between", "85% or more")
        for own in [table[bands == band]]
    ]
    rewrite_table(
        "verdicts", ["Success", "Networks", "Fails", "Inconclusive", "No fault found", "Fails in open loop alone"], rows
    )
    print(table.cause.value_counts())


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        networks = pd.DataFrame(pool.map(measured, [recipe for task in RULES for recipe in recipes(task)]))
        report(networks, {task: list(pool.map(raced, [(task, seed) for seed in range(RACES)])) for task in RULES})
