"""Why a model has no value for a metric."""

from collections.abc import Iterable

from wamprobe_gym.core.log import BranchLog
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.evaluators.catalog import CHUNKS, METRICS, USEFUL, VIDEO, split_id
from wamprobe_gym.models.checks import predicts_futures
from wamprobe_gym.models.valuation import missing_basis, value_basis

CLOSED_LOOP_METRICS = (
    *("closed_loop_return", "closed_loop_success", "planning_gap", "steps_to_success", "model_calls"),
    *("optimism", "trace_consistency"),
)
OPEN_LOOP_METRICS = tuple(
    name
    for name, metric in METRICS.items()
    if metric.question != CHUNKS and (name == "optimism" or name not in CLOSED_LOOP_METRICS)
)
NO_FUTURES = "the model emits actions and predicts no futures"
OTHER_SCALE = "the model's values only rank; if its scores are predicted returns, declare scores_are_returns"


def _reason(metric_id: str, capabilities: ModelCapabilities, log: BranchLog) -> str:
    metric, outputs = split_id(metric_id)[0], set(capabilities.outputs)
    if not predicts_futures(capabilities):
        return NO_FUTURES
    if metric.question == USEFUL:
        return missing_basis(capabilities) if value_basis(capabilities, log.task) is None else OTHER_SCALE
    needs = {"states"}
    if metric.question == VIDEO:
        needs = {"frames"}
    elif metric.id == "encoder_separation":
        needs = {"latents"}
    elif metric.id == "action_dependence" or metric.id.startswith("branch_retrieval"):
        needs = {"states", "frames", "latents"}
    elif metric.id == "missed_motion":
        needs = {"states", "frames"}
    if not needs & outputs:
        return f"the model doesn't predict {' or '.join(sorted(needs, reverse=True))}"
    if metric.id in ("phantom_motion", "missed_motion"):
        return (
            "on frames it needs the simulator"
            if "object" in log.task.groups
            else "the task has no group named 'object'"
        )
    return "the env is random, and frames and latents are judged only against one certain future"


def skip_reasons(capabilities: ModelCapabilities, log: BranchLog, computed: Iterable[str]) -> dict[str, str]:
    have = {split_id(name)[0].id for name in computed}
    return {name: _reason(name, capabilities, log) for name in OPEN_LOOP_METRICS if name not in have}
