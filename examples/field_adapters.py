"""Adapters for DINO-WM, jepa-wms and TD-MPC2, to copy. Each takes the network that its own project builds.

A LeWM or a PLDM needs none: see `wamprobe_gym.models.StableWorldModel`.
"""

import torch

import wamprobe_gym as wp

PIXELS = {"inputs": ("frames",), "image_size": (224, 224), "frame_skip": 5, "goal_distance": True}


def dino_wm(net, scale_actions, proprioception, alpha=1.0, **declared):
    """The latents are its tokens with a blank action, which each step fills in. `alpha` is its objective's."""

    def encode(frames, states):
        seen = {"visual": 2 * frames[:, None] - 1, "proprio": proprioception(states)[:, None]}
        return net.encode(seen, frames.new_zeros(len(frames), 1, net.action_encoder.in_chans))[:, 0]

    def step(latents, actions):
        blocks = scale_actions(actions).flatten(2)
        ahead = net.predict(net.replace_actions_from_z(latents, blocks))[:, -1:]
        return net.replace_actions_from_z(ahead, 0 * blocks[:, :1])[:, 0]

    def score(future, goal):
        ours, wanted = (net.separate_emb(tokens)[0] for tokens in (future.latents[:, -1:], goal[:, None]))
        visual, proprio = (((ours[part] - wanted[part]) ** 2).flatten(1).mean(1) for part in ("visual", "proprio"))
        return -(visual + alpha * proprio)

    layout = PIXELS | {"inputs": ("frames", "states"), "frame_format": "chw_float", "history": net.num_hist}
    return wp.from_latent(encode, step, "dino-wm", score=score, device=net, **layout | declared)


def jepa_wms(net, scale_actions, **declared):
    def encode(frames):
        return net.encode(frames[:, None])[:, 0]

    def rollout(latents, actions):
        return net.unroll(latents[:, None], scale_actions(actions).flatten(2).transpose(0, 1))[1:].transpose(0, 1)

    layout = PIXELS | {"frame_format": "chw_uint8"}
    return wp.from_latent(encode, rollout=rollout, model_id="jepa-wms", device=net, **layout | declared)


def td_mpc2(net, as_number, discount):
    """`as_number` is its `two_hot_inv`. Repeat actions in a wrapper of the env, as in training."""

    def step(latents, actions):
        return net.next(latents, actions, None), as_number(net.reward(latents, actions, None))

    def policy(latents, noise):
        spread = net.pi(latents, None)[1]
        return torch.tanh(spread["mean"].atanh() + noise * spread["log_std"].exp())

    def value(latents):
        return as_number(net.Q(latents, net.pi(latents, None)[1]["mean"], None, "all")).mean(0)

    heads = {"policy": policy, "value": value, "discount": discount}
    return wp.from_latent(
        lambda seen: net.encode(seen, None), step, "td-mpc2", outputs=("latents", "rewards"), device=net, **heads
    )
