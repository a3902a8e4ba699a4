"""`from_latent`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from wamprobe_gym.core.model import WAMAdapter
from wamprobe_gym.models.adapters.functions import Function, declared_by, heads_among, named_functions
from wamprobe_gym.models.adapters.latent_model import LatentModel
from wamprobe_gym.models.adapters.placement import Placement, modules_behind
from wamprobe_gym.models.adapters.window import WindowModel
from wamprobe_gym.storage.errors import WamprobeError


def from_latent(
    encode: Function,
    step: Function | None = None,
    model_id: str = "model",
    *,
    rollout: Function | None = None,
    inputs: Iterable[str] = ("observations",),
    outputs: Iterable[str] = ("latents",),
    score: Function | None = None,
    policy: Function | None = None,
    value: Function | None = None,
    discount: float = 1.0,
    device: Any = None,
    **declared: Any,
) -> WAMAdapter:
    """Make a model that encodes the present, and predicts in latents: a JEPA, DINO-WM, TD-MPC or MuZero.

    Latents are arrays or tensors `[M, ...]`, or a dict or tuple of them. With `frame_skip=s`, each action below is
    a block `[s, A]`.

    Args:
        encode: `encode(observations[M, ...]) -> latents[M, ...]`, with one argument for each of `inputs`.
        step: `step(latents[M, ...], actions[M, A]) -> latents[M, ...]`. With `history=T`, it gets the last T latents
            `[M, T, ...]` and the action taken at each, `[M, T, A]`.
        model_id: The model's name in tables.
        rollout: In place of `step`: `rollout(latents[M, ...], actions[M, H, A]) -> latents[M, H, ...]`. With
            `history=T`, it gets `[M, T, ...]`, and the T − 1 past actions before the others.
        inputs: Any of `"observations"`, `"frames"` and `"states"`. With `"actions"` among them, `history=T` is the
            encoder's and not the predictor's: it gets the last T of each input `[M, T, ...]`, oldest first, and the
            action that led to each.
        outputs: What `step` or `rollout` returns, if that is a tuple: `"latents"`, and then any of `"rewards"`,
            `"terminated"`, `"states"` and `"frames"`.
        score: `score(future, goal) -> [M]`, higher is better. `future` is a `Prediction` of the outputs, each
            `[M, H, ...]`. `goal` is the encoded goal if `goal_distance=True`, and otherwise the task's goal vector.
        policy: `policy(latents) -> actions[M, A]`, or probabilities `[M, n]` for Discrete actions. With
            a parameter `noise`, it gets standard normal numbers `[M, A]` to sample by, or zeros to act by. Either head
            gets the task's goal vector if it has a parameter `goal`.
        value: `value(latents) -> [M]`, the discounted return that it expects from there.
        discount: For each step, of its rewards and its value.
        device: A torch device, or a module whose device and precision to take. Arguments then come as tensors. It
            isn't needed where one of the functions is a module, or a method of one.
        **declared: Other fields of `ModelCapabilities`, such as `history`, `frame_skip`, `image_size`, `frame_format`
            and `goal_distance`. With `stochastic=True`, `step` or `rollout` also takes `seeds[M]`, as in `from_step`.
    """
    if (step is None) == (rollout is None):
        raise WamprobeError("from_latent needs either step or rollout")
    given = {"encode": encode} | named_functions(step=step, rollout=rollout, score=score, policy=policy, value=value)
    wanted = [inputs] if isinstance(inputs, str) else list(inputs)
    seen = [name for name in wanted if name != "actions"]
    capabilities, reads, gives = declared_by(model_id, seen, outputs, given, declared | {"discount": discount})
    if gives[0] != "latents":
        raise WamprobeError(f"outputs must begin with 'latents', not {gives[0]!r}")
    model = LatentModel(
        replace(capabilities, history=capabilities.history or 1),
        reads,
        gives,
        Placement.of(device, modules_behind(given.values())),
        score,
        heads_among(given),
        encode,
        given["rollout" if step is None else "step"],
        rolls_out=step is None,
        has_time_axis=capabilities.history is not None,
    )
    return model if seen == wanted else WindowModel.of(model, tuple(wanted))
