"""Train a small LeWM from stable-worldmodel's own classes on TwoRoom's pixels, and diagnose it."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from PIL import Image
from stable_worldmodel.wm.lewm.lewm import LeWM
from stable_worldmodel.wm.lewm.module import MLP, Embedder, Predictor
from stable_worldmodel.wm.loss import SIGReg
from transformers import ViTConfig, ViTModel

import wamprobe_gym as wp
from wamprobe_gym.models import StableWorldModel
from wamprobe_gym.planners import CEM

ENV, SIDE, BLOCK, HISTORY, WIDTH = "swm/TwoRoom-v1", 56, 5, 3, 64
IMAGENET_MEAN, IMAGENET_DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def wandering(episodes, blocks=12):
    """Frames `[episodes, blocks + 1, 3, SIDE, SIDE]`, and the blocks of actions between them."""
    env, random, frames = gym.make(ENV, render_mode="rgb_array"), np.random.default_rng(0), []
    headings, jitter = random.uniform(-1, 1, (episodes, blocks, 1, 2)), random.normal(size=(episodes, blocks, BLOCK, 2))
    actions = (headings + 0.5 * jitter).clip(-1, 1).astype(np.float32)
    for episode, own in enumerate(actions):
        env.reset(seed=episode)
        for block in [[], *own]:
            for action in block:
                env.step(action)
            frames.append(Image.fromarray(env.render()).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    pixels = torch.tensor(np.array(frames)).permute(0, 3, 1, 2).unflatten(0, (episodes, -1))
    return pixels, torch.tensor(actions).flatten(2)


def untrained():
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 2 * WIDTH}
    encoder = ViTModel(ViTConfig(image_size=SIDE, patch_size=14, **sizes), add_pooling_layer=False)
    predictor = Predictor(
        num_frames=HISTORY, depth=2, heads=4, dim_head=16, mlp_dim=4 * WIDTH, input_dim=WIDTH, hidden_dim=WIDTH
    )
    projectors = (MLP(WIDTH, 4 * WIDTH, norm_fn=torch.nn.BatchNorm1d) for _ in range(2))
    return LeWM(encoder, predictor, Embedder(2 * BLOCK, emb_dim=WIDTH), *projectors)


def train(lewm, updates):
    """LeWM's two losses: predict the next embedding, and keep the embeddings Gaussian."""
    (frames, actions), regulariser = wandering(max(updates // 5, 8)), SIGReg(num_proj=128)
    optimiser = torch.optim.AdamW(lewm.parameters(), weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=updates, pct_start=0.1)
    for _ in range(updates):
        rows = torch.randint(len(frames), (64, 1))
        steps = torch.randint(frames.shape[1] - HISTORY, (64, 1)) + torch.arange(HISTORY + 1)
        pixels = (frames[rows, steps] / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        encoded = lewm.encode({"pixels": pixels, "action": actions[rows, steps[:, :-1]]})
        error = lewm.predict(encoded["emb"][:, :-1], encoded["act_emb"]) - encoded["emb"][:, 1:]
        optimiser.zero_grad()
        (error.square().mean() + 0.09 * regulariser(encoded["emb"].transpose(0, 1))).backward()
        torch.nn.utils.clip_grad_norm_(lewm.parameters(), 1.0)
        optimiser.step()
        schedule.step()


def trained(path, updates):
    """With the weights in `path`, which are trained first if there are none."""
    lewm = untrained()
    if not path.exists():
        train(lewm, updates)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(lewm.state_dict(), path)
    lewm.load_state_dict(torch.load(path, weights_only=True))
    return lewm


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=6000)
    parser.add_argument("--contexts", type=int)
    parser.add_argument("--episodes", type=int, default=48)
    parser.add_argument("--output", type=Path, default=Path("runs/lewm"))
    args = parser.parse_args()
    lewm = trained(args.output / "weights.pt", args.updates)
    layout = {"action_block": BLOCK, "history": HISTORY, "image_size": (SIDE, SIDE)}
    model = StableWorldModel(lewm, "lewm", action_scaler=None, **layout)
    planner = CEM(samples=48, iterations=3, horizon=25)
    sizes = {"episodes": args.episodes, "contexts": args.contexts}
    result = wp.diagnose(model, ENV, planner, suite="goals", execute_prefix=25, stop_at_success=True, **sizes)
    result.save(args.output / "diagnosis")
    print(result)
