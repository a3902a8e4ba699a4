"""StarWAM's LIBERO policy as an action-chunk model. It takes no candidates and predicts no futures."""

import copy
import dataclasses
import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import MissingDependencyError, ModelError, one_line, require_choice, require_count
from wamprobe_gym.envs.libero.install import environment_variable
from wamprobe_gym.models.adapters import libero_inputs
from wamprobe_gym.storage.archives import file_sha256, sha256
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.documents import read_json

_RECIPE = "examples/libero/configs/recipes/starwam_libero_mot_wan22_5b.yaml"
_TEXT_ENCODER = "models_t5_umt5-xxl-enc-bf16.pth"
_TOKENIZER = "google/umt5-xxl"
_BACKBONE_FILES = ("config.json", "Wan2.2_VAE.pth", _TEXT_ENCODER, f"{_TOKENIZER}/tokenizer.json")
_CHUNK_STEPS = 32
_VIDEO_FRAMES = 9
_MAX_NFE = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class _Range:
    """The span of the training data, which the network sees as −1 to 1."""

    low: Array
    width: Array

    @classmethod
    def read(cls, path: Path, group: str, size: int) -> Self:
        stats = read_json(path)
        try:
            low, high = (np.array(stats[group][end], dtype=np.float64) for end in ("min", "max"))
        except (LookupError, TypeError, ValueError):
            low = high = np.empty(0)
        if not (low.shape == high.shape == (size,) and (low <= high).all()):
            raise ModelError(f"{path} needs {group}.min and {group}.max: {size} numbers each, min up to max")
        return cls(low, np.maximum(high - low, 1e-6))

    def normalised(self, values: Array) -> Array:
        return np.asarray(np.clip(2.0 * (values - self.low) / self.width - 1.0, -5.0, 5.0))

    def restored(self, values: Array) -> Array:
        return np.asarray((np.clip(values, -1.0, 1.0) + 1.0) / 2.0 * self.width + self.low)


class StarWAM:
    """The Wan2.2 MoT policy of StarWAM, which emits chunks of 32 LIBERO actions.

    It needs torch and StarWAM's source; see `environments/starwam`.

    Args:
        checkpoint: `starwam_wan225b_mot.pt`.
        stats: `action_stats.json`.
        backbone: The folder of Wan2.2-TI2V-5B.
        nfe: Denoising steps for each chunk.
        device: A torch device. A GPU runs in bfloat16, a CPU in float32.
        instructions: Encoded before the policy loads. Any other instruction loads the text encoder beside
            the policy on first use, which takes that call's time and as much memory again.
        revision: By default a hash of the files, which reads them all once.

    Attributes:
        peak_memory_bytes: The most GPU memory allocated during the last call; None on a CPU.
    """

    def __init__(
        self,
        checkpoint: StrPath,
        stats: StrPath,
        backbone: StrPath,
        *,
        nfe: int = 8,
        device: str = "cuda",
        instructions: Iterable[str] = (),
        model_id: str = "starwam",
        revision: str | None = None,
    ) -> None:
        settings = {"nfe": require_count("nfe", nfe, _MAX_NFE)}
        declared = dataclasses.replace(libero_inputs.CAPABILITIES, model_id=model_id, batch_size=1, settings=settings)
        # Upstream only prints a line about a missing file, and goes on with default sizes or no VAE.
        files = [Path(checkpoint), Path(stats), *(Path(backbone, name) for name in _BACKBONE_FILES)]
        for path in files:
            if not path.is_file():
                raise ModelError(f"StarWAM needs {path}: check its files with wamprobe-gym doctor --manifest")
        self._states = _Range.read(Path(stats), "state", 8)
        self._actions = _Range.read(Path(stats), "action", libero_inputs.ACTION_SIZE)
        prompts = [instructions] if isinstance(instructions, str) else list(instructions)
        self._network = _Network(Path(checkpoint), Path(backbone), device, prompts)
        if revision is None:
            # A GPU draws other noise from the same seed than a CPU does.
            parts = [*map(file_sha256, [*files, self._network.recipe]), device.partition(":")[0]]
            revision = sha256(" ".join(parts).encode())[:16]
        self.capabilities = dataclasses.replace(declared, revision=revision)
        self.peak_memory_bytes: int | None = None

    def with_settings(self, **settings: Any) -> Self:
        """The same loaded weights under other inference settings. The only one is `nfe`."""
        for name in settings:
            require_choice("StarWAM setting", name, ("nfe",))
        nfe = require_count("nfe", settings.get("nfe", self.capabilities.settings["nfe"]), _MAX_NFE)
        sibling = copy.copy(self)
        sibling.capabilities = dataclasses.replace(self.capabilities, settings={"nfe": nfe})
        sibling.peak_memory_bytes = None
        return sibling

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        """Chunks `[B, 32, 7]`."""
        model_id, nfe = self.capabilities.model_id, self.capabilities.settings["nfe"]
        chunks, peaks = [], []
        for row in range(len(context)):
            agent, wrist, proprio, instruction = libero_inputs.policy_inputs(context, row, model_id)
            image = np.hstack([agent, wrist]).transpose(2, 0, 1) / 127.5 - 1.0
            state = self._states.normalised(proprio)
            output, peak = self._network.infer(image, state, instruction, nfe, int(seeds[row]))
            # Clipping and the gripper's threshold would hide a non-finite value.
            if output.shape != (1, _CHUNK_STEPS, libero_inputs.ACTION_SIZE) or not np.isfinite(output).all():
                raise ModelError(
                    f"model {model_id!r} must give finite actions [1, {_CHUNK_STEPS}, 7] for context "
                    f"{str(context.ids[row])!r}, and its output of shape {list(output.shape)} is not"
                )
            chunk = self._actions.restored(output[0])
            # The training data has 1 for open and 0 for closed; LIBERO has −1 and +1.
            chunk[:, -1] = np.where(chunk[:, -1] > 0.5, -1.0, 1.0)
            chunks.append(chunk)
            peaks += [] if peak is None else [peak]
        self.peak_memory_bytes = max(peaks, default=None)
        return np.stack(chunks)


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Upstream asks torch to unpickle its weight files in full; this variable overrules that."""
    try:
        with environment_variable("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1"), redirect_stdout(sys.stderr):
            yield
    except ImportError as error:
        raise MissingDependencyError(
            f"StarWAM can't be imported ({one_line(error)}); set it up as environments/starwam describes"
        ) from error
    except Exception as error:
        raise ModelError(f"StarWAM can't load {what} ({one_line(error)})") from error


class _Network:
    """All that touches torch and the upstream package."""

    def __init__(self, checkpoint: Path, backbone: Path, device: str, instructions: list[str]) -> None:
        self._backbone, self._device, self._on_gpu = backbone, device, device.startswith("cuda")
        self._texts: dict[str, tuple[Any, Any]] = {}
        with _loading("its recipe, which comes with a checkout of its source"):
            self._torch = torch = import_module("torch")
            starwam = import_module("starwam")
            self.recipe = Path(str(starwam.__file__)).parents[1] / _RECIPE
            self._config = config = import_module("starwam.config").load_config(str(self.recipe))
        if self._on_gpu and not torch.cuda.is_available():
            raise ModelError(f"torch sees no GPU for device {device!r}: install a CUDA build, or pass device='cpu'")
        self._dtype = torch.bfloat16 if self._on_gpu else torch.float32
        config.backbone.pretrained_model_id = str(backbone)
        config.framework.action_expert_init_from = None
        self._encode(instructions)
        with _loading(str(checkpoint)):
            weights = torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)
        with _loading(f"the backbone in {backbone}"):
            self._model = starwam.build_framework(config, device=device, dtype=self._dtype).to(device).eval()
        with _loading(str(checkpoint)):
            self._model.load_state_dict(weights, strict=True)

    def _encode(self, instructions: list[str]) -> None:
        """The text encoder is as large as the policy, so it stays loaded no longer than it is needed."""
        if not instructions:
            return
        data = self._config.data
        with _loading(f"the text encoder in {self._backbone}"):
            encoder = import_module("starwam.backbone.wan22").Wan22TextEncoder(
                str(self._backbone / _TEXT_ENCODER),
                str(self._backbone / _TOKENIZER),
                text_len=data.text_len,
                device=self._device,
                dtype=self._dtype,
            )
        for instruction in instructions:
            self._texts[instruction] = encoder.encode([data.text_prompt_template.replace("{task}", instruction)])
        del encoder
        gc.collect()
        if self._on_gpu:
            self._torch.cuda.empty_cache()

    def infer(self, image: Array, state: Array, instruction: str, nfe: int, seed: int) -> tuple[Array, int | None]:
        """Normalised actions, and the peak of GPU memory."""
        torch = self._torch
        if instruction not in self._texts:
            self._encode([instruction])
        text, mask = self._texts[instruction]
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats(self._device)
        pixels, proprio = (
            torch.from_numpy(np.ascontiguousarray(array[None], np.float32)).to(self._device, self._dtype)
            for array in (image, state)
        )
        with torch.no_grad():
            actions = self._model.infer_action(
                pixels,
                text,
                mask,
                action_horizon=_CHUNK_STEPS,
                num_inference_steps=nfe,
                seed=seed,
                proprio=proprio,
                num_video_frames=_VIDEO_FRAMES,
            )
        output = np.asarray(actions.float().cpu().numpy(), dtype=np.float64)
        return output, int(torch.cuda.max_memory_allocated(self._device)) if self._on_gpu else None
