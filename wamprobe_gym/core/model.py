"""The protocols that models implement, and what they declare and return."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Protocol, TypeAlias, TypeGuard

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.limits import MAX_HISTORY, MAX_HORIZON

FUTURE_OUTPUTS = ("states", "frames", "latents", "rewards", "terminated", "scores")
OUTPUTS = (*FUTURE_OUTPUTS, "actions")
HEADS = ("policy", "value")
INPUTS = ("states", "observations", "frames", "goal_image")
FRAME_FORMATS = ("hwc_uint8", "hwc_float", "chw_uint8", "chw_float")
MAX_IMAGE_SIDE = 2048
DEFAULT_SAMPLES = 8


def require_discount(discount: Any) -> float:
    if isinstance(discount, bool) or not (isinstance(discount, Real) and 0 < float(discount) <= 1):
        raise WamprobeError(f"discount must be above 0 and at most 1, not {discount!r}")
    return float(discount)


@dataclass(frozen=True)
class ModelCapabilities:
    """What a model needs and gives. Metrics run only on declared outputs.

    Attributes:
        model_id: The model's name in tables; unique within a run.
        outputs: Any of `"states"`, `"frames"`, `"latents"`, `"rewards"`, `"terminated"` and `"scores"`; or
            `"actions"`, for an `ActionPredictorAdapter`.
        inputs: Add `"frames"` or `"goal_image"` to have them drawn. States and observations always come.
        history: Entries of history to receive; None takes the task's default.
        frame_skip: The model predicts every s-th step, so its outputs have H / s steps.
        stochastic: Whether the prediction depends on `seeds`. If so, it is sampled several times.
        batch_size: The most contexts in one call; None for no limit.
        revision: A label for its version. It is shown in reports, and a cache never mixes two.
        image_size: The (height, width) of one camera's frames, in and out.
        cameras: Which cameras to draw, side by side; empty for the task's main view.
        frame_format: Channels last (`"hwc_..."`) or first (`"chw_..."`), and `"..._uint8"` for 0 to 255 or
            `"..._float"` for 0 to 1. It applies to frames in and out.
        scores_are_returns: Whether `scores` are on the scale of the task's return. If not, they only rank,
            and optimism is skipped.
        goal_distance: Rank branches by how near their last frame or latent is to the goal image's.
        settings: Inference settings, as plain data. They are part of the cache key.
        heads: Which of the methods `"policy"` and `"value"` it has. See `WAMAdapter`.
        discount: For each step, of its rewards and its value head. It goes with `heads`.
    """

    model_id: str
    outputs: Iterable[str] = ("states",)
    _: KW_ONLY
    inputs: Iterable[str] = ("states",)
    history: int | None = None
    frame_skip: int = 1
    stochastic: bool = False
    batch_size: int | None = None
    revision: str | None = None
    image_size: tuple[int, int] = (64, 64)
    cameras: tuple[str, ...] = ()
    frame_format: str = "hwc_uint8"
    scores_are_returns: bool = False
    goal_distance: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    heads: Iterable[str] = ()
    discount: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.model_id, str) or not self.model_id.strip() or not self.model_id.isprintable():
            raise WamprobeError(f"model_id must be one line of printable text, not {self.model_id!r}")
        for name, known in (("outputs", OUTPUTS), ("inputs", INPUTS), ("heads", HEADS)):
            given = getattr(self, name)
            names = [given] if isinstance(given, str) else list(given)
            for entry in names:
                require_choice(f"entry in the {name} of model {self.model_id!r}:", entry, known)
            object.__setattr__(self, name, tuple(entry for entry in known if entry in names))
        if not self.outputs:
            raise WamprobeError(f"model {self.model_id!r} declares no outputs")
        if self.goal_distance and not {"frames", "latents"} & set(self.outputs):
            raise WamprobeError(f"model {self.model_id!r} declares goal_distance, but no frames or latents")
        require_choice("frame_format", self.frame_format, FRAME_FORMATS)
        require_count("frame_skip", self.frame_skip, MAX_HORIZON)
        object.__setattr__(self, "discount", require_discount(self.discount))
        if self.heads and self.frame_skip > 1:
            raise WamprobeError("a model with heads has no frame_skip: repeat actions in a wrapper of the env")
        if self.heads and not {"latents", "states"} & set(self.outputs):
            raise WamprobeError(f"model {self.model_id!r} declares heads, but no latents or states for them to read")
        if self.discount != 1 and not self.heads:
            raise WamprobeError("a model's discount goes with a policy or a value: otherwise give it to the study")
        if self.history is not None:
            require_count("history", self.history, MAX_HISTORY)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size, 2**31)
        if not isinstance(self.image_size, tuple | list) or len(self.image_size) != 2:
            raise WamprobeError(f"image_size must be (height, width), not {self.image_size!r}")
        size = tuple(require_count("a side of image_size", side, MAX_IMAGE_SIDE, 8) for side in self.image_size)
        object.__setattr__(self, "image_size", size)
        object.__setattr__(self, "cameras", (self.cameras,) if isinstance(self.cameras, str) else (*self.cameras,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """A model's futures for B contexts and K branches. Each field is a torch tensor, or what `numpy.asarray` takes.

    Step h is what follows action h; the present state is not included.

    Attributes:
        states: `[B, K, H, D]`.
        frames: `[B, K, H, height, width, 3]`, or as the model's `frame_format` declares.
        latents: `[B, K, H, ...]`.
        rewards: `[B, K, H]`.
        terminated: `[B, K, H]`, flags or probabilities; true from 0.5.
        scores: `[B, K]`, higher is better.
    """

    states: Any = None
    frames: Any = None
    latents: Any = None
    rewards: Any = None
    terminated: Any = None
    scores: Any = None


class Model(Protocol):
    """What the two kinds of adapter share. Its capabilities say which of their methods it has."""

    @property
    def capabilities(self) -> ModelCapabilities: ...


Models: TypeAlias = Model | Iterable[Model]


class WAMAdapter(Model, Protocol):
    """Predicts the futures of given actions.

    A model that outputs latents also has `encode(x) -> latents[M, ...]`, where `x` is `frames[M, ...]` if it
    takes frames as input, and `observations[M, ...]` otherwise. `close()` is optional.

    One that declares `heads` has the methods `policy` and `value`, as in `from_latent`. They get its latents as NumPy
    rows `[M, F]`, or its states if it has no latents.
    """

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        """`actions` is `[B, K, H, A]`; `seeds` is `[B]`, one noise draw for all K branches."""
        ...


class ActionPredictorAdapter(Model, Protocol):
    """Emits action chunks: a policy. Its capabilities declare the output `"actions"`."""

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        """A chunk `[B, H, A]` for each context."""
        ...


class Encoder(Model, Protocol):
    """A model that outputs latents."""

    def encode(self, inputs: Any) -> Any: ...


def is_adapter(policy: "Policy") -> TypeGuard[ActionPredictorAdapter]:
    return hasattr(policy, "predict_action")


Policy: TypeAlias = ActionPredictorAdapter | Callable[[Any], Any]
"""The second is a function from one observation to an action."""
