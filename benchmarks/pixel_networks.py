"""Small frame and latent models of pixels, of varied quality. Each is trained once, and kept in runs/pixels."""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional

import wamprobe_gym as wp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import navigation_video

KEPT, SIDE, STEPS = Path(__file__).parents[1] / "runs/pixels", 32, 4
LAYOUT = {"image_size": (SIDE, SIDE), "frame_format": "chw_float", "goal_distance": True}
TASKS = {
    "PointMass": {"env": "wamprobe/PointMass-v0"},
    "TwoRoom": {"env": "swm/TwoRoom-v1", "suite": "goals"},
    "Navigation": {"env": "wamprobe/ImageGoalNav-v0", "env_kwargs": {"layouts": 1, "obs_type": "state"}, "steps": 60},
}
# Updates, and the share of the data. The second list is held out from all tuning.
EFFORTS = {0: [(3, 1), (40, 1), (600, 0.01), (1000, 1)], 1: [(15, 1), (800, 0.5)]}
# On navigation, all but the best of those seldom succeed. These latent models lie in between.
MIDDLING = {0: [(100, 1), (250, 1)], 1: [(150, 1), (400, 0.2)]}


class Recipe(NamedTuple):
    task: str
    kind: str
    updates: int
    share: float
    seed: int

    @property
    def name(self):
        return f"{self.kind}-{self.updates}-{self.share}-{self.seed}"


def recipes(task, seed):
    more = [Recipe(task, "latent", *effort, seed) for effort in MIDDLING[seed] if task == "Navigation"]
    return more + [Recipe(task, kind, *effort, seed) for kind in ("latent", "frames") for effort in EFFORTS[seed]]


def _clips(task):
    if task == "Navigation":
        env, rng = gym.make(TASKS[task]["env"], layouts=1, obs_type="state").unwrapped, np.random.default_rng(0)
        actions, poses = rng.choice(3, (1500, STEPS), p=[0.5, 0.25, 0.25]), []
        goals = [env.reset(seed=seed)[0][3:] for seed in range(30)]
        for clip, own in enumerate(actions):
            start = env.reset(seed=clip, options={"goal": goals[clip % len(goals)]})[0]
            poses.append([start[:3], *(env.step(action)[0][:3] for action in own)])
        return {"frames": env.draw_states(np.array(poses), (SIDE, SIDE)), "actions": actions, "poses": poses}
    log = wp.record(TASKS[task]["env"], contexts=1)  # which makes the env's id known
    env, rng = gym.make(log.origin.env_id, render_mode="rgb_array"), np.random.default_rng(0)
    from wamprobe_gym.simulation.images import as_frame

    def seen():
        base = env.unwrapped
        return (
            base.draw_states(base.state, (SIDE, SIDE)) if task == "PointMass" else as_frame(env.render(), (SIDE, SIDE))
        )

    # Each clip has a drift, as plans do.
    actions = (rng.uniform(-1, 1, (1500, 1, 2)) + rng.normal(0, 0.5, (1500, STEPS, 2))).clip(-1, 1).astype(np.float32)
    frames = [
        [(env.reset(seed=clip), seen())[1], *((env.step(action), seen())[1] for action in own)]
        for clip, own in enumerate(actions)
    ]
    return {"frames": frames, "actions": actions}


@cache
def clips(task):
    if not (path := KEPT / f"{task}.npz").exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        np.savez(path, **_clips(task))
    return dict(np.load(path))


class Keypoints(nn.Module):
    """For a fixed camera. It learns from frames and actions alone: where things are, and how actions move them."""

    def __init__(self, points=4):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, points, 1))
        self.mix, self.push = nn.Linear(2 * points, 2), nn.Linear(2, 2, bias=False)
        self.local = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
        self.inverse = nn.Linear(2, 2, bias=False)
        self.place, self.colour = nn.Linear(2, 2), nn.Parameter(torch.zeros(3, 1, 1))
        self.width = nn.Parameter(torch.tensor(0.12))

    def points(self, frames):
        weights = self.maps(8 * (frames - 0.9)).flatten(2).softmax(2).unflatten(2, (SIDE, SIDE))
        axis = torch.linspace(-1, 1, SIDE)
        return torch.stack([weights.sum(2) @ axis, weights.sum(3) @ axis], 2)

    def encode(self, frames):
        return 4 * self.mix(self.points(frames).flatten(1))

    def step(self, latents, actions):
        return latents + self.push(actions) + 0.1 * self.local(torch.cat([latents / 4, actions], 1))

    def loss(self, frames, actions, poses):
        latents = self.encode(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
        moves = latents[:, 1:] - latents[:, :1]
        # Without the second term, a constant latent would do. The third keeps its two axes on one scale.
        lengths = (moves.norm(dim=2) - actions.cumsum(1).norm(dim=2) / 2).square().mean()
        inverse = functional.mse_loss(self.inverse(moves), actions.cumsum(1) / 2)
        return functional.mse_loss(rollout(self.step, latents[:, 0], actions), latents[:, 1:]) + inverse + lengths


class Painter(Keypoints):
    """It predicts frames, by wiping out a blob where the agent was and painting one where it will be."""

    def blob(self, latents):
        centres = (self.place(latents)[..., None] / 4).clamp(-1, 1)
        across, down = torch.exp(-(((torch.linspace(-1, 1, SIDE) - centres) / self.width) ** 2)).unbind(-2)
        return self.colour * (down[..., None, :, None] * across[..., None, None, :])

    def forward(self, frames, actions):
        path = rollout(self.step, latents := self.encode(frames), actions)
        return ((frames - self.blob(latents))[:, None] + self.blob(path)).clamp(0, 1)

    def loss(self, frames, actions, poses):
        latents = self.encode(frames.flatten(0, 1)).unflatten(0, frames.shape[:2]).detach()
        changes, painted = (each[:, 1:] - each[:, :1] for each in (frames, self.blob(latents)))
        # The blob starts out where the frames change, so that their error has a slope.
        moved = changes.abs().sum(2).flatten(0, 1) + 1e-9
        axis = torch.linspace(-1, 1, SIDE)
        middle = torch.stack([moved.sum(1) @ axis, moved.sum(2) @ axis], 1) / moved.sum((1, 2))[:, None]
        placed = self.place((latents[:, 1:] + latents[:, :1]) / 2).flatten(0, 1) / 4
        where = functional.l1_loss(placed, middle)
        return super().loss(frames, actions, poses) + 100 * functional.mse_loss(painted, changes) + 3 * where


class Localiser(nn.Module):
    """For a moving camera. Its latent is trained to be the pose, as from odometry, with the heading kept small."""

    def __init__(self):
        super().__init__()
        layers = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()]
        self.seen = nn.Sequential(*layers, nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 4))
        self.turns = nn.Parameter(torch.zeros(3, 4, 2))
        self.register_buffer("scale", torch.tensor([1, 1, 0.1, 0.1]))

    def encode(self, frames):
        return self.seen(4 * (frames - 0.5)) * self.scale

    def step(self, latents, actions):
        return latents + self.scale * (self.turns[actions.long()] @ (latents / self.scale)[:, 2:, None])[..., 0]

    def loss(self, frames, actions, poses):
        true = torch.cat([poses[..., :2] - 4, poses[..., 2:].cos(), poses[..., 2:].sin()], 2)
        ahead = rollout(self.step, true[:, 0] * self.scale, actions) / self.scale
        seen = self.encode(frames.flatten(0, 1)) / self.scale
        return functional.l1_loss(seen, true.flatten(0, 1)) + functional.mse_loss(ahead, true[:, 1:])


def rollout(step, latents, actions):
    return torch.stack([latents := step(latents, action) for action in actions.unbind(1)], 1)


def _untrained(recipe):
    if recipe.task == "Navigation":
        return Localiser() if recipe.kind == "latent" else navigation_video.Warper()
    return Keypoints() if recipe.kind == "latent" else Painter()


def _trained(recipe):
    data = {name: each[: int(recipe.share * len(each))] for name, each in clips(recipe.task).items()}
    torch.manual_seed(recipe.seed)
    if isinstance(network := _untrained(recipe), navigation_video.Warper):
        return navigation_video.trained(data["frames"], data["actions"], recipe.updates, recipe.seed)
    frames, actions = torch.tensor(data["frames"]).movedim(-1, -3), torch.tensor(data["actions"])
    poses, is_moving = torch.tensor(data.get("poses", data["actions"])).float(), recipe.task == "Navigation"
    optimiser, updates = torch.optim.Adam(network.parameters()), recipe.updates * (4 if is_moving else 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3 if is_moving else 3e-2, total_steps=updates + 1)
    for _ in range(updates):
        rows = torch.randint(len(frames), (12,))
        optimiser.zero_grad()
        network.loss(frames[rows] / 255, actions[rows], poses[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network


@cache
def network_of(recipe):
    if not (path := KEPT / f"{recipe.task}-{recipe.name}.pt").exists():
        torch.save(_trained(recipe).state_dict(), path)
    network = _untrained(recipe)
    network.load_state_dict(torch.load(path, weights_only=True))
    return network.eval()


def as_it_is(each):
    return each


def model_of(recipe, *, frames=as_it_is, actions=as_it_is, predictions=as_it_is, **more):
    """The three functions plant faults in what the network is given, and in what it gives."""
    network = network_of(recipe)
    if recipe.kind == "frames":

        def forward(present, plans):
            return predictions(network(frames(present), actions(plans if plans.ndim == 2 else plans.float())))

        return navigation_video.VideoModel(forward, SIDE, recipe.name)
    return wp.from_latent(
        lambda seen: network.encode(frames(seen)),
        model_id=recipe.name,
        rollout=lambda latents, plans: predictions(rollout(network.step, latents, actions(plans))),
        inputs="frames",
        device=network,
        **LAYOUT,
        **more,
    )
