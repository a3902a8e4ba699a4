"""A learned dynamics head on frozen DINOv2 features, evaluated. Needs `pip install torch transformers`."""

import argparse

import numpy as np
import torch
from mlp import MLP
from pixel_task import collect_clips, evaluate_both_ways
from transformers import AutoModel

import wamprobe_gym as wp

# Four by four patches keep a CPU's encoding time bearable.
SIDE, LATENT_SIZE, CLIP_STEPS = 56, 64, 5
IMAGENET_MEAN, IMAGENET_DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class DinoWorldModel:
    capabilities = wp.ModelCapabilities(
        "dino-latent",
        outputs=("latents",),
        inputs=("frames",),
        image_size=(SIDE, SIDE),
        goal_distance=True,
    )

    def __init__(self, clips=1500):
        self.backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        frames, actions = collect_clips(clips, CLIP_STEPS, SIDE)
        features = self.patch_features(frames.reshape(-1, SIDE, SIDE, 3))
        self.centre = features.mean(axis=0)
        torch.manual_seed(0)
        self.components = torch.pca_lowrank(torch.tensor(features), q=LATENT_SIZE, niter=4)[2].numpy()
        latents = ((features - self.centre) @ self.components).reshape(clips, CLIP_STEPS + 1, LATENT_SIZE)
        inputs = np.concatenate([latents[:, :-1], actions], axis=-1).reshape(-1, LATENT_SIZE + 2)
        self.head = MLP(inputs, np.diff(latents, axis=1).reshape(-1, LATENT_SIZE), hidden=(256, 256), rate=2e-3)

    @torch.no_grad()
    def patch_features(self, frames):
        images = (torch.tensor(frames).movedim(-1, 1) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        tokens = [self.backbone(pixel_values=batch).last_hidden_state[:, 1:] for batch in images.split(64)]
        return torch.cat(tokens).flatten(1).numpy()

    def encode(self, frames):
        return (self.patch_features(frames) - self.centre) @ self.components

    def predict_future(self, context, actions, *, seeds):
        latent, path = self.encode(context.frames[:, -1]).repeat(actions.shape[1], axis=0), []
        for action in actions.reshape(len(latent), -1, 2).swapaxes(0, 1):
            latent = latent + self.head(np.concatenate([latent, action], axis=1))
            path.append(latent)
        return wp.Prediction(latents=np.stack(path, axis=1).reshape(*actions.shape[:3], LATENT_SIZE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1500)
    parser.add_argument("--contexts", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--output", default="runs/dino-latent")
    args = parser.parse_args()
    evaluate_both_ways(DinoWorldModel(args.clips), args.output, args.contexts, args.episodes)
