"""Train a small convolutional frame predictor on PointMass, and evaluate it. Needs `pip install torch`."""

import argparse

import numpy as np
import torch
from pixel_task import collect_clips, evaluate_both_ways
from torch import nn

import wamprobe_gym as wp

SIDE, WIDTH, TRAINING_STEPS = 32, 16, 3


class Network(nn.Module):
    """Predicts the change in a frame. The action scales each feature map."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(3, WIDTH, 5, padding=2), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)])
        self.gates = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2 * WIDTH))
        self.change = nn.Conv2d(WIDTH, 3, 3, padding=1)

    def forward(self, frame, actions):
        """`frame[M, 3, h, w]` and `actions[M, H, 2]` to frames `[M, H, 3, h, w]`."""
        frames = []
        for action in actions.unbind(1):
            # The background is nearly white, so this puts it near zero.
            hidden = 4 * (0.96 - frame)
            for convolution, gate in zip(self.convolutions, self.gates(action).chunk(2, dim=1), strict=True):
                hidden = torch.relu(convolution(hidden)) * (1 + gate[..., None, None])
            frame = frame + 0.25 * self.change(hidden)
            frames.append(frame)
        return torch.stack(frames, dim=1)


class FramePredictor:
    capabilities = wp.ModelCapabilities(
        "conv-predictor",
        outputs=("frames",),
        inputs=("frames",),
        image_size=(SIDE, SIDE),
        frame_format="chw_float",
        goal_distance=True,
        batch_size=8,
    )

    def __init__(self, updates=4000):
        torch.manual_seed(0)
        frames, actions = collect_clips(min(4 * updates, 8000), TRAINING_STEPS, SIDE)
        frames, actions = torch.tensor(frames).movedim(-1, -3) / 255, torch.tensor(actions)
        self.network = Network()
        optimiser = torch.optim.Adam(self.network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=updates)
        for _ in range(updates):
            rows = torch.randint(len(frames), (16,))
            loss = nn.functional.mse_loss(self.network(frames[rows, 0], actions[rows]), frames[rows, 1:])
            optimiser.zero_grad()
            (1000 * loss).backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            optimiser.step()
            schedule.step()

    @torch.no_grad()
    def predict_future(self, context, actions, *, seeds):
        present = torch.tensor(context.frames[:, -1]).repeat_interleave(actions.shape[1], dim=0)
        frames = self.network(present, torch.tensor(actions, dtype=torch.float32).flatten(0, 1))
        return wp.Prediction(frames=frames.clamp(0, 1).unflatten(0, actions.shape[:2]).numpy())


def blob_distance(first, second):
    """How far apart the blue discs are. It knows this scene, as the default distance does not."""

    def centre(frames):
        blue = np.maximum(frames[..., 2].astype(float) - frames[..., 1] - 10, 0) ** 2 + 1e-9
        return np.einsum("mhw,dhw->md", blue, np.indices(blue.shape[1:])) / blue.sum(axis=(1, 2))[:, None]

    return np.linalg.norm(centre(first) - centre(second), axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=4000)
    parser.add_argument("--contexts", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--output", default="runs/frame-predictor")
    args = parser.parse_args()
    model = FramePredictor(args.updates)
    for name, distance in (("pixel-distance", None), ("blob-distance", blob_distance)):
        print(f"With the {name}:\n")
        evaluate_both_ways(model, f"{args.output}/{name}", args.contexts, args.episodes, distance)
