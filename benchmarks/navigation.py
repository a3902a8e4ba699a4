"""What each way of choosing among World-in-World's proposals is worth. Rewrites the table in docs/navigation.md.

It takes about twenty minutes, most of them in the perceptual distances.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from pages import rewrite_table

import wamprobe_gym as wp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from navigation_video import ENV, video_model

EPISODES, SIDE = 100, 56


class LastFrame:
    """A plan is valued by its last frame alone, so that one stands for all."""

    def __init__(self, model_id, is_true):
        layout = {"inputs": ("frames",), "outputs": ("frames",), "image_size": (SIDE, SIDE), "goal_distance": True}
        self.capabilities, self.is_true = wp.ModelCapabilities(model_id, **layout), is_true
        self.env = gym.make(ENV, obs_type="state").unwrapped

    def end_of(self, state, goal, plan):
        self.env.reset(options={"state": state, "goal": goal})
        for action in plan:
            self.env.step(action)
        return self.env.draw_states(self.env.state, (SIDE, SIDE))

    def predict_future(self, context, actions, *, seeds):
        last = context.frames[:, -1:]
        if self.is_true:
            rows = zip(context.state, context.goal, actions, strict=True)
            last = np.array([[self.end_of(state, goal, plan) for plan in plans] for state, goal, plans in rows])
        return wp.Prediction(frames=np.broadcast_to(last[:, :, None], (*actions.shape, SIDE, SIDE, 3)))


def played(models, **options):
    options |= {"episodes": EPISODES, "preset": "world-in-world", "env_kwargs": {"obs_type": "state"}}
    return wp.evaluate_closed_loop(models, ENV, **options)


def row(label, result, model_id, alone):
    def told(estimate, lower, upper):
        return f"{estimate:.2f} ({lower:.2f} to {upper:.2f})".replace("-", "−")

    found = result.intervals.set_index(["model_id", "metric"]).loc[model_id, ["estimate", "lower", "upper"]]
    cells = [label, *(told(*found.loc[metric]) for metric in ("closed_loop_success", "spl", "closed_loop_return"))]
    gain = result.compare(model_id, "policy-alone", "closed_loop_success") if not alone else None
    cells.append("" if alone else told(gain.estimate, gain.lower, gain.upper))
    print(cells, flush=True)
    return cells


if __name__ == "__main__":
    true, trained = LastFrame("true frames", True), video_model(side=SIDE)
    usual = played([LastFrame("frozen", False), true, trained], controls=("oracle", "policy-alone"))
    names = {"Proposals alone": "policy-alone", "A frozen video model": "frozen", "The true pose": "oracle-simulator"}
    names |= {"The trained video model, `all-scales`": "warper", "True frames, `all-scales`": "true frames"}
    rows = [row(label, usual, name, name == "policy-alone") for label, name in names.items()]
    for distance in ("euclidean", "dinov2", "lpips"):
        result = played([true], frame_distance=distance, controls=("policy-alone",))
        rows.append(row(f"True frames, `{distance}`", result, "true frames", False))
    rows.append(rows.pop(2))
    header = ["Chosen by", "Success", "SPL", "Return", "Gain in success over proposals alone"]
    rewrite_table("navigation", header, rows, "navigation.md")
