"""A program written against 0.1.0, which must run unchanged on every later release. It writes to the current folder."""

import subprocess
import sys

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.models import from_predictions
from wamprobe_gym.models.remote import server
from wamprobe_gym.planners import CEM, FixedCandidates, Plan, PolicyProposals
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper

POINT = "wamprobe/PointMass-v0"
assert server.__file__.replace("\\", "/").endswith("wamprobe_gym/models/remote/server.py")

# An env, its snapshot, and forks. The point moves 0.25 × the action.
env = CounterfactualWrapper(gym.make(POINT), None, history=2)
env.reset(seed=0, options={"state": [0, 0], "goal": [1, 0]})
wp.snapshot(env).save("start.json")
assert env.step(np.array([1.0, 0.0]))[1] == 0.25
assert wp.restore(env, wp.Snapshot.load("start.json")).tolist() == [0, 0, 1, 0]
assert env.fork([[[1, 0]], [[-1, 0]]]).returns.tolist() == [-0.75, -1.25]
assert list(env.log.to_frame())[:5] == ["context_id", "episode", "phase", "branch", "step"]
assert wp.snapshot(env).layers[0] == "wamprobe_gym.envs.planar.PointMassEnv(arena=2.0)"
wp.check_snapshot(gym.make("CartPole-v1"), seed=1, steps=4)
assert gym.make_vec("wamprobe/BlockPush-v0", 3).reset(seed=0)[0].shape == (3, 9)


class Half:
    capabilities = wp.ModelCapabilities("half", ("states",), batch_size=8, revision="1")

    def predict_future(self, context, actions, *, seeds):
        return wp.Prediction(states=context.state[:, None, None] + 0.125 * actions.cumsum(axis=2))


class Homing:
    capabilities = wp.ModelCapabilities("homing", ("actions",))

    def predict_action(self, context, *, seeds):
        return (context.goal - context.state).clip(-1, 1)[:, None].repeat(4, axis=1)


class LeftOrRight:
    horizon = 1

    def plan(self, problem):
        return Plan(np.tile([[[1.0, 0.0]], [[-1.0, 0.0]]], (len(problem.seeds), 1, 1, 1)))


# Open loop, through a stored log, stored predictions and a stored run.
exact = wp.from_step(gym.make(POINT).unwrapped.dynamics, "exact")
log = wp.record(POINT, "reference", 12, 7, output="log")
assert log.ids[0] == "x7c8670a0e2da6c78"
np.savez("still.npz", ids=log.ids, states=np.broadcast_to(log.context.state[:, None, None], log.states.shape))
models = [Half(), exact, from_predictions("still.npz", log), *wp.baselines(log)]
wp.evaluate(models, wp.BranchLog.load("log"), resamples=100).save("run")
result = wp.Result.load("run")
assert result.table.loc[["half", "exact", "still"], "effect_gain"].round(6).tolist() == [0.5, 1, 0]
assert list(result.table)[:2] == ["action_dependence", "action_dependence_effector"]
assert list(result.findings)[:4] == ["model_id", "finding", "metric", "message"]
assert list(result.intervals)[:6] == ["model_id", "metric", "estimate", "lower", "upper", "contexts"]
assert list(result.by_step)[:4] == ["model_id", "step", "metric", "estimate"]
assert "wrong_magnitude" in set(result.findings.query("model_id == 'half'").finding)
assert "exact" not in set(result.findings.model_id)
assert round(result.compare("half", "exact", "effect_error").estimate, 6) == 0.5

task = wp.TaskSpec(["cos", "sin", "speed"], groups={"angle": [0, 1]}, noop=[0.0], score=lambda s, goal: s[..., 0])
swings = wp.record("Pendulum-v1", contexts=3, horizon=2, task=task)
assert wp.evaluate(wp.baselines(swings)[0], swings).table.state_fde_angle.item() == 0

# Closed loop.
loop = wp.evaluate_closed_loop([exact], POINT, CEM(samples=32), 4, 0, controls=["no-op"], budgets=[8])
assert loop.table.closed_loop_success.to_dict() == {"exact": 1, "no-op": 0}
assert set(loop.budget_sweep.candidates) == {8}
assert wp.scorecard(loop).table.score["robotic_manipulation_success_rate"] == 1
for planner in (LeftOrRight(), FixedCandidates([[[1, 0]], [[0, 1]]]), PolicyProposals(Homing(), 2)):
    steered = ClosedLoopWrapper(CounterfactualWrapper(gym.make(POINT)), exact, planner, 1)
    steered.reset(seed=0, options={"state": [0, 0], "goal": [1, 0]})
    assert steered.plan().regret == 0
    assert steered.cycle()[0].tolist() == [0.25, 0, 1, 0]
assert "prefix_score_2" in wp.evaluate_action_chunks(Homing(), POINT, prefixes=[2], contexts=3).table

try:
    wp.evaluate_closed_loop(wp.from_step(lambda states, actions: 1 / 0), POINT, episodes=2, controls=["no-op"])
except wp.ModelError as error:
    finished = error.finished
assert finished.model_id.tolist() == ["no-op", "no-op"]

demo = "demo --benchmark blockpush --contexts 12 --seed 7 --output demo"
subprocess.run([sys.executable, "-m", "wamprobe_gym", *demo.split()], check=True, capture_output=True)
assert wp.Result.load("demo").table.state_fde["oracle-simulator"] == 0
