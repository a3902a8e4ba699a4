"""Do our measures tell which of the published LunarLander checkpoints controls? Rewrites a table in docs/validity.md.

The race takes about 70 minutes of processor time, and two days with `--planner published`. What is finished is kept in
--output, and the table has every race that is there.
"""

import argparse
import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from pages import rewrite_table
from scipy.stats import spearmanr

import wamprobe_gym as wp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from lander_rssm import ENV, HORIZON, STEPS, UntilLanded, adapted, epoch_of

EPISODES_EACH, CONTEXTS, SMOOTHED_OVER, BLOCK = 10, 48, 7, 4
# Candidates, iterations, and steps executed for each decision.
PLANNERS = {"small": (64, 2, 3), "published": (384, 4, 1)}
# 1 where higher should be better. For the gain, it is nearer to 1 that should be.
SIGNS = {
    "effect_gain": 1,
    "top1_regret": -1,
    "candidate_ranking_pairwise_accuracy": 1,
    "effect_error": -1,
    "action_dependence": 1,
    "branch_retrieval": 1,
    "reward_error": -1,
    "reward_effect_error": -1,
}


def published_returns(folder):
    """A row for each epoch, and a column for each episode."""
    _, *parts = re.split(r"\] Epoch (\d+) --", (folder / "logs/mpc_eval_logs.txt").read_text())
    returns = (re.findall(r"\[Episode \d+\] return=([-+.\d]+)", part) for part in parts[1::2])
    return pd.DataFrame(returns, index=map(int, parts[::2]), dtype=float).sort_index()


def smoothed(values, window=SMOOTHED_OVER):
    return values.rolling(window, center=True, min_periods=1).mean()


def race(models, args):
    *search, prefix = PLANNERS[args.planner]
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        options = {"steps": STEPS, "execute_prefix": prefix, "cache_dir": args.output / "cache", "executor": pool}
        return wp.rank_models(models, ENV, EPISODES_EACH * len(models), UntilLanded(*search), **options)


def profile(models, args):
    return wp.evaluate(models, ENV, contexts=CONTEXTS, horizon=HORIZON, by_step=False, seed=0)


def keep(study, path, checkpoints, args):
    if not path.exists():
        path.write_text(study([adapted(each, args.device) for each in checkpoints], args).table.to_json())


def kept(path):
    table = pd.DataFrame(json.loads(path.read_text()))
    return table.rename(index=lambda name: int(name.removeprefix("epoch-"))).sort_index()


def correlation(ours, theirs):
    """Spearman's. Neighbouring checkpoints are alike, so its 95% interval resamples them in blocks."""
    ours, theirs, count = ours.to_numpy(), theirs[ours.index].to_numpy(), len(ours)
    firsts = np.random.default_rng(0).integers(count, size=(2000, -(-count // BLOCK), 1))
    draws = ((firsts + np.arange(BLOCK)) % count).reshape(len(firsts), -1)[:, :count]
    lower, upper = np.nanquantile([spearmanr(ours[rows], theirs[rows])[0] for rows in draws], [0.025, 0.975])
    return f"{spearmanr(ours, theirs)[0]:.2f} ({lower:.2f} to {upper:.2f})".replace("-", "−")


def ceiling(returns, epochs, window):
    """What the expected returns themselves would reach: the root of the reliability of halves, stepped up."""
    orders = np.random.default_rng(0).permuted(np.tile(returns.columns, (200, 1)), axis=1)
    halves = ([smoothed(returns[half].mean(axis=1), window)[epochs] for half in np.split(each, 2)] for each in orders)
    alike = np.mean([spearmanr(*pair)[0] for pair in halves])
    return f"{np.sqrt(2 * alike / (1 + alike)):.2f}"


def report(returns, output):
    own, profiled, measures = returns.mean(axis=1), kept(output / "profile.json"), {}
    for name in PLANNERS:
        if (path := output / f"{name}.json").exists():
            measures[f"`rank_models`, with the {name} planner"] = order = -kept(path)["rank"]
            measures[f"That, averaged with its two neighbours ({name})"] = smoothed(order, 3)
    profiled["effect_gain"], epochs = -(profiled.effect_gain - 1).abs(), profiled.index
    measures |= {f"`{name}`": sign * profiled[name] for name, sign in SIGNS.items()}
    rows = [[name, correlation(ours, smoothed(own)), correlation(ours, own)] for name, ours in measures.items()]
    rows += [
        ["The published return of each checkpoint", correlation(own[epochs], smoothed(own)), "–"],
        ["Noise ceiling", ceiling(returns, epochs, SMOOTHED_OVER), ceiling(returns, epochs, 1)],
    ]
    rewrite_table("lander", ["Correlation with the published return", "Smoothed", "As measured"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds wm_checkpoints/ and logs/")
    parser.add_argument("--planner", choices=PLANNERS, default="small")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--output", type=Path, default=Path("runs/lander"))
    args = parser.parse_args()
    if not (found := [path for path in args.folder.glob("wm_checkpoints/*.pt") if epoch_of(path) % 10 == 0]):
        parser.error(f"{args.folder / 'wm_checkpoints'} holds no checkpoint of an epoch that is a multiple of 10")
    args.output.mkdir(parents=True, exist_ok=True)
    found.sort(key=epoch_of)
    keep(race, args.output / f"{args.planner}.json", found, args)
    keep(profile, args.output / "profile.json", found, args)
    report(published_returns(args.folder), args.output)
