"""Does `diagnose` name the part of an agent that a fault was planted in? Rewrites a table in docs/validity.md."""

import sys
from concurrent.futures import ProcessPoolExecutor

from pages import rewrite_table
from small_agents import ENVS, trained, with_fault

import wamprobe_gym as wp
from wamprobe_gym.planners import MCTS, PlainMPPI

CAUSES = {
    "encoder": "value",
    "dynamics": "dynamics",
    "rewards": "value",
    "value head": "value",
    "policy head": "policy",
}
# Smaller than the defaults, so that the study takes minutes.
PLANNERS = {"Pendulum-v1": PlainMPPI(samples=64, elites=8, policy_samples=4, iterations=2)}


def diagnosed(job):
    env_id, seed, part, kind = job
    agent = trained(env_id, seed) if part is None else with_fault(trained(env_id, seed), part, kind, seed)
    planner = PLANNERS.get(env_id, MCTS(simulations=20))
    result = wp.diagnose(agent.adapted("agent"), env_id, planner, seed=seed, cores=1, progress=False)
    verdict, causes = result.verdicts.useful["agent"], result.causes
    named = None if causes.empty else (causes.cause[0], causes.part[0], causes.message[0].startswith("No single"))
    print(job, verdict, named, result.controllers.estimate.round().tolist(), flush=True)
    return part, verdict, named


if __name__ == "__main__":
    seeds = list(map(int, sys.argv[1:])) or [1]
    faults = [(None, None), *((part, kind) for part in CAUSES for kind in ("scrambled", "plain"))]
    with ProcessPoolExecutor() as pool:
        found = list(pool.map(diagnosed, [(env, seed, *each) for env in ENVS for seed in seeds for each in faults]))
    rows = []
    for part in [*CAUSES, "all"]:
        planted = [each for each in found if each[0] and part in (each[0], "all")]
        spoiling = [(own, named or ("", "", True)) for own, verdict, named in planted if verdict == "fails"]
        causes = [CAUSES[own] == cause and not is_open for own, (cause, _, is_open) in spoiling]
        parts = [own == named and not is_open for own, (_, named, is_open) in spoiling]
        rows.append([part, len(planted), len(spoiling), sum(causes), sum(parts)])
    sound = [named for part, _, named in found if part is None]
    rows.append(["none", len(sound), 0, f"{sound.count(None)} get none", ""])
    header = ["Fault planted in", "Agents", "That fail to control", "Right cause first", "Right part first"]
    rewrite_table("agents", header, rows)
