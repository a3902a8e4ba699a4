"""Train a small video model on image-goal navigation, and run it under World-in-World's protocol.

Needs `pip install torch 'wamprobe-gym[navigation]'`.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional

import wamprobe_gym as wp

ENV = "wamprobe/ImageGoalNav-v0"


def collect_walks(walks, steps, side, layouts):
    """Frames `[walks, steps + 1, side, side, 3]`, and the actions `[walks, steps]` between them."""
    env = gym.make(ENV, image_size=side, layouts=layouts, terminate_on_success=False, max_episode_steps=steps)
    actions = np.random.default_rng(0).choice(3, (walks, steps), p=[0.5, 0.25, 0.25])
    seen = [[env.reset(seed=walk)[0], *(env.step(each)[0] for each in own)] for walk, own in enumerate(actions)]
    return np.array([[each["front"] for each in walk] for walk in seen]), actions


class Warper(nn.Module):
    """For each pixel of the next frame: where in this frame it comes from, and how its colour changes."""

    def __init__(self):
        super().__init__()
        self.usual = nn.Parameter(torch.zeros(3, 2, 8, 8))  # each action's flow, whatever is in view
        self.hidden = nn.Sequential(
            nn.Conv2d(5, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()
        )
        self.gates, self.change = nn.Embedding(3, 16), nn.Conv2d(16, 5, 1)
        nn.init.zeros_(self.change.weight)
        nn.init.zeros_(self.change.bias)

    def step(self, frame, action):
        usual = self.usual[action]
        hidden = self.hidden(torch.cat([functional.adaptive_avg_pool2d(frame, 8) - 0.5, usual], 1))
        change = 0.2 * self.change(hidden * self.gates(action)[..., None, None])
        coarse = torch.cat([usual + change[:, :2], change[:, 2:]], 1)
        flow, tint = functional.interpolate(coarse, frame.shape[2:], mode="bilinear").split([2, 3], 1)
        places = functional.affine_grid(torch.eye(2, 3)[None], (1, *frame.shape[1:]), align_corners=False)
        moved = functional.grid_sample(frame, places + flow.movedim(1, -1), padding_mode="border", align_corners=False)
        return moved + tint

    def forward(self, frame, actions):
        """`frame[M, 3, h, w]` and `actions[M, H]` to frames `[M, H, 3, h, w]`."""
        return torch.stack([frame := self.step(frame, action) for action in actions.long().unbind(1)], 1).clamp(0, 1)


def trained(frames, actions, updates, seed=0):
    torch.manual_seed(seed)
    network, frames, actions = Warper(), torch.tensor(frames).movedim(-1, -3), torch.tensor(actions)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, total_steps=updates + 1)
    for _ in range(updates):
        walks, steps = (
            torch.randint(len(frames), (16, 1)),
            torch.randint(actions.shape[1] - 1, (16, 1)) + torch.arange(3),
        )
        clips = frames[walks, steps] / 255
        errors = (network(clips[:, 0], actions[walks, steps[:, :-1]]) - clips[:, 1:]).flatten(0, 1)
        # A turn moves the picture far, and only its coarse forms show which way.
        loss = sum(functional.avg_pool2d(errors, size).abs().mean() for size in (1, 4, 8))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()


class VideoModel:
    def __init__(self, network, side, model_id="warper"):
        self.network = network
        layout = {"image_size": (side, side), "frame_format": "chw_float", "goal_distance": True}
        self.capabilities = wp.ModelCapabilities(model_id, outputs=("frames",), inputs=("frames",), **layout)

    @torch.no_grad()
    def predict_future(self, context, actions, *, seeds):
        present = torch.tensor(context.frames[:, -1]).repeat_interleave(actions.shape[1], dim=0)
        frames = self.network(present, torch.tensor(actions).flatten(0, 1))
        return wp.Prediction(frames=frames.unflatten(0, actions.shape[:2]))


def video_model(walks=60, updates=800, side=56):
    """It learns in other houses than those that it is tested in."""
    return VideoModel(trained(*collect_walks(walks, 30, side, list(range(1000, 1030))), updates), side)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walks", type=int, default=60)
    parser.add_argument("--updates", type=int, default=800)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--distance", help="Such as dinov2 or lpips.")
    parser.add_argument("--output", default="runs/navigation")
    args = parser.parse_args()
    model = video_model(args.walks, args.updates)
    result = wp.evaluate_closed_loop(
        model, ENV, episodes=args.episodes, preset="world-in-world", frame_distance=args.distance
    )
    result.save(args.output)
    wp.render_video(ENV, f"{args.output}/prediction.mp4", "prediction", model=model)
    print(result)
