"""The adapter on StarWAM's own source, at a tiny size with random weights, against upstream's rollout code.

Needs torch, and a checkout of the pinned commit on PYTHONPATH; see environments/starwam.
"""

import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import starwam
import torch
from starwam.backbone import wan22
from starwam.config import load_config
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from wamprobe_gym import Context, ModelError
from wamprobe_gym.models.adapters.starwam import StarWAM

RECIPE = Path(starwam.__file__).parents[1] / "examples/libero/configs/recipes/starwam_libero_mot_wan22_5b.yaml"
SIZES = {"dim": 48, "ffn_dim": 64, "num_heads": 2, "num_layers": 2, "in_dim": 48, "text_dim": 32}
TEXT_SIZES = {"vocab_size": 16, "dim": 32, "dim_attn": 32, "dim_ffn": 32, "num_heads": 2, "encoder_layers": 1}
STATS = {
    "state": {
        "min": [-0.5, -0.4, 0, 0.3, -3.6, -1.8, 0, -0.04],
        "max": [0.2, 0.4, 1.4, 3.7, 3.6, 1.4, 0.04, 0],
    },
    "action": {"min": [-0.9, -0.9, -0.9, -0.3, -0.4, -0.4, 0], "max": [0.9, 0.9, 0.9, 0.4, 0.4, 0.4, 1]},
}
RANDOM = np.random.default_rng(0)
RAW = {
    "agentview_image": RANDOM.integers(0, 256, (256, 256, 3), np.uint8),
    "robot0_eye_in_hand_image": RANDOM.integers(0, 256, (256, 256, 3), np.uint8),
    "robot0_eef_pos": np.array([-0.1, 0.05, 1.1]),
    "robot0_eef_quat": np.array([0.96, 0, 0, -0.28]),
    "robot0_gripper_qpos": np.array([0.03, -0.03]),
}


def context(instruction="open the drawer"):
    agent, wrist, *state = RAW.values()
    return Context(
        ids=np.array(["c"]),
        states=np.concatenate(state)[None, None],
        observations=np.zeros((1, 1, 1)),
        actions=np.zeros((1, 0, 7)),
        elapsed=np.zeros(1, int),
        goal=np.zeros((1, 0)),
        instruction=np.array([instruction]),
        frames=np.hstack([agent[::-1], wrist[::-1]])[None, None],
    )


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Files laid out like the release. Upstream fixes its VAE and text encoder sizes; patches shrink them."""
    folder = tmp_path_factory.mktemp("starwam")
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        vae, text = wan22.WanVAE_, wan22.umt5_xxl
        patch.setattr(wan22, "WanVAE_", lambda **sizes: vae(**sizes | {"dim": 8, "dec_dim": 8}))
        patch.setattr(wan22, "umt5_xxl", lambda **sizes: text(**sizes | TEXT_SIZES))
        torch.save(
            wan22.WanVAE_(z_dim=48, temperal_downsample=[False, True, True]).state_dict(),
            folder / "Wan2.2_VAE.pth",
        )
        torch.save(wan22.umt5_xxl(encoder_only=True).state_dict(), folder / "models_t5_umt5-xxl-enc-bf16.pth")
        words = ["<pad>", "<unk>", "video", "open", "close", "the", "drawer"]
        tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
            folder / "google/umt5-xxl"
        )
        (folder / "config.json").write_text(json.dumps(SIZES))
        (folder / "stats.json").write_text(json.dumps(STATS))

        config = load_config(str(RECIPE))
        config.backbone.pretrained_model_id, config.framework.action_expert_init_from = str(folder), None
        config.data.action_stats_path = config.data.state_stats_path = str(folder / "stats.json")
        config.data.text_embedding_cache_dir = str(folder / "texts")
        network = starwam.build_framework(config, device="cpu", dtype=torch.float32).eval()
        torch.save(network.state_dict(), folder / "policy.pt")
        yield folder, config, network


def load(folder, checkpoint="policy.pt", **options):
    return StarWAM(folder / checkpoint, folder / "stats.json", folder, device="cpu", **options)


def test_chunks_match_upstreams_rollout(tiny):
    folder, config, network = tiny
    rollout = import_module("examples.libero.rollout")
    stats = rollout._load_action_stats(config), rollout._load_state_stats(config)
    model, chunks = load(folder), []
    for nfe, seed, verb in ((1, 0, "open"), (1, 0, "close"), (1, 7, "open"), (4, 0, "open")):
        instruction = f"{verb} the drawer"
        # Upstream rounds a cached text to bfloat16, but not one that it has just encoded.
        config.data.text_embedding_cache_dir = str(folder / f"texts-{len(chunks)}")
        expected, _ = rollout._predict_action_chunk(
            network, RAW, instruction, config, {}, *stats, torch.device("cpu"), torch.float32, nfe, nfe, seed
        )
        (chunk,) = model.with_settings(nfe=nfe).predict_action(context(instruction), seeds=np.array([seed]))
        np.testing.assert_allclose(chunk, expected, rtol=0, atol=1e-5)
        chunks.append(chunk)
    assert all(np.abs(chunk - chunks[0]).max() > 1e-4 for chunk in chunks[1:])


def test_an_incomplete_checkpoint_is_refused(tiny):
    folder, _, network = tiny
    torch.save(
        {name: value for name, value in network.state_dict().items() if "proprio" not in name},
        folder / "cut.pt",
    )
    with pytest.raises(ModelError, match=r"Missing key.*proprio_encoder"):
        load(folder, "cut.pt")


def test_upstreams_loader_is_kept_from_unpickling_objects(tiny):
    folder = tiny[0]
    vae = folder / "Wan2.2_VAE.pth"
    original = vae.read_bytes()
    torch.save({"object": pickle.PickleError()}, vae)
    try:
        with pytest.raises(ModelError, match="Weights only load failed"):
            load(folder)
    finally:
        vae.write_bytes(original)
