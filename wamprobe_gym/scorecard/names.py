"""World-in-World's metrics and tasks, and the names that people write for them."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

AR = "active_recognition_success_rate"
NAV = "image_goal_navigation_success_rate"
NAV_SPL = "image_goal_navigation_spl"
QA = "active_embodied_qa_score"
QA_SPL = "active_embodied_qa_spl"
MANIP = "robotic_manipulation_success_rate"
TRACE = "interaction_trace_consistency"
AVERAGE = "world_in_world_average"

TITLES = {
    AR: "Active Recognition Success Rate",
    NAV: "Image Goal Navigation Success Rate",
    NAV_SPL: "Image Goal Navigation SPL",
    QA: "Active Embodied QA Score",
    QA_SPL: "Active Embodied QA SPL",
    MANIP: "Robotic Manipulation Success Rate",
    TRACE: "Interaction Trace Consistency",
    AVERAGE: "World In World Average",
}
TASKS = {"AR": (AR,), "IGNav": (NAV, NAV_SPL), "AEQA": (QA, QA_SPL), "Manip": (MANIP,)}
_ALIASES = {
    AR: ("ar_success", "accuracy"),
    NAV: ("ignav_success",),
    NAV_SPL: ("ignav_spl",),
    QA: ("aeqa_score", "mean_score"),
    QA_SPL: ("aeqa_spl", "mean_efficiency"),
    MANIP: ("manipulation_success_rate",),
    TRACE: ("trace_consistency",),
    AVERAGE: ("average",),
}
_TASK_NAMES = {
    "AR": ("ar", "active_recognition"),
    "IGNav": ("ignav", "imagenav", "image_goal_navigation"),
    "AEQA": ("aeqa", "active_embodied_qa"),
    "Manip": ("manip", "manipulation", "robotic_manipulation"),
}
_PERCENT_MARK = re.compile(r"(?:\bin\s+)?(?:%|(?<![a-z])percent(?:age)?\b)")


def folded(name: Any) -> str:
    """Case and Unicode forms aside. Punctuation stays, since it tells a model's version 2.1 from 21."""
    return unicodedata.normalize("NFKC", str(name)).casefold()


def key(name: Any) -> str:
    """A name without its case, spacing, punctuation, arrows or percent mark."""
    return re.sub(r"[\W_]", "", _PERCENT_MARK.sub("", folded(name)))


def says_percent(text: Any) -> bool:
    return _PERCENT_MARK.search(folded(text)) is not None


def keys(*names: str) -> frozenset[str]:
    return frozenset(map(key, names))


_METRICS = {key(name): metric for metric, aliases in _ALIASES.items() for name in (metric, *aliases)}
_TASKS = {key(name): task for task, names in _TASK_NAMES.items() for name in names}

SHARED = keys("sr", "success_rate", "spl")
"""Names that several tasks use."""
SCORES = SHARED | frozenset(_METRICS)
OUT_OF_100 = keys("mean_score", "mean_efficiency")
VIDEO = keys("fvd", "ssim", "psnr", "lpips")
TOTALS = keys("total_size", "total_num_tasks")
"""Only files written by the benchmark's evaluators hold one of these."""
BOOKKEEPING = TOTALS | keys(
    *("correct", "num_success", "valid_size", "valid_score", "mean_traj_len", "avg_planner_steps"),
    *("num_runs", "dataset_len", "output_format_error", "missing_ep_count", "missing_ep_paths", "save_path"),
    *("mean_success_rate_per_run", "median_success_rate_per_run", "mean_avg_planner_steps_per_run"),
)
KNOWN = SCORES | VIDEO | BOOKKEEPING
MODEL_COLUMNS = keys("model", "model_id", "model_name", "world_model", "method")
_SIGNATURES = {
    "AR": keys("correct"),
    "AEQA": keys("valid_size", "valid_score"),
    "Manip": keys("total_num_tasks", "num_success", "avg_planner_steps"),
}


def task_named(name: Any) -> str | None:
    return _TASKS.get(key(name))


def task_shown_by(present: Collection[str]) -> str | None:
    """The task whose evaluator writes these keys, if just one does."""
    tasks = {task for task, signature in _SIGNATURES.items() if signature.intersection(present)}
    if "totalsize" in present:
        by_score = {"accuracy": "AR", "sr": "IGNav", "meanscore": "AEQA", "meanefficiency": "AEQA"}
        tasks |= {task for name, task in by_score.items() if name in present}
    return tasks.pop() if len(tasks) == 1 else None


def metric_named(name: str, task: str | None, beside: Collection[str]) -> str | None:
    """The metric of a key in `SCORES`, given the task and the other keys; None if that leaves it open."""
    if name not in SHARED:
        return _METRICS[name]
    taken = {_METRICS[other] for other in beside if other in _METRICS}
    if name == "spl":
        return QA_SPL if task == "AEQA" and QA_SPL not in taken and "sr" not in beside else NAV_SPL
    own = {"AR": AR, "Manip": MANIP}.get(task or "")
    if name == "sr":
        return own if own and own not in taken and "successrate" not in beside else NAV
    if task in ("IGNav", "Manip"):
        return TASKS[task][0]
    if own and own not in taken:
        return own
    return MANIP if NAV in taken or "sr" in beside else None
