"""What one model expects in one context, in the form that pictures and videos show."""

from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.evaluators.appearance import AppearanceEvidence
from wamprobe_gym.evaluators.paths import StateEvidence
from wamprobe_gym.evaluators.ranking import ValueEvidence
from wamprobe_gym.profiling.evidence import Scored


class Forecast(NamedTuple):
    """Branches are in the truth's order. What the model doesn't give is None."""

    states: Array | None = None  # [K, its steps, D]
    frames: Array | None = None  # [K, its steps, height, width, 3]
    errors: Array | None = None  # [K] at the end
    nearest: Array | None = None  # [K] the true branch that each prediction ends nearest to
    values: Array | None = None  # [K]
    values_are_returns: bool = False
    favourites: Array | None = None  # [K] which it would pick


def _matched(predicted: Array, true: Array) -> dict[str, Any]:
    distances = np.array([length(true - end) for end in predicted.astype(np.float64)])
    errors = distances.diagonal()
    is_own = errors <= distances.min(axis=1) * (1 + 1e-6)
    return {"errors": errors, "nearest": np.where(is_own, np.arange(len(errors)), distances.argmin(axis=1))}


def forecast_of(scored: Scored, row: int) -> Forecast:
    forecast, evidence = Forecast(), scored.evidence
    looks = next(
        (evidence[each] for each in ("latents", "frames") if isinstance(evidence[each], AppearanceEvidence)), None
    )
    if isinstance(states := evidence["states"], StateEvidence):
        fields = list(whole_state(states.task, flags=False) or whole_state(states.task))
        ends = (side.mean[row, :, -1][:, fields] for side in (states.predicted, states.true))
        forecast = Forecast(states.predicted.mean[row], **_matched(*ends))
    elif looks is not None:
        forecast = Forecast(**_matched(looks.predicted.ends[row, :, -1], looks.true.ends[row, :, -1]))
    if "frames" in scored.outputs:
        forecast = forecast._replace(frames=scored.outputs["frames"][row, 0])
    if isinstance(values := evidence["values"], ValueEvidence):
        forecast = forecast._replace(
            values=values.predicted[row, -1], values_are_returns=values.same_scale, favourites=values.chosen[row, -1]
        )
    return forecast
