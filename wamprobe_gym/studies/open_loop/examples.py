"""Picking each model's worst and typical contexts as the batches stream by."""

from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.rotations import continuous
from wamprobe_gym.core.run_summary import Example, Panel
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import WITHOUT_FLAGS, Terms
from wamprobe_gym.evaluators.paths import held
from wamprobe_gym.evaluators.statistics import shown
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.runner import Outputs
from wamprobe_gym.reports.filmstrip import filmstrip_png
from wamprobe_gym.studies.open_loop.truth import TrueBranches

_FDE, _UNFLAGGED_FDE = column("state_fde"), column("state_fde", WITHOUT_FLAGS)
_SIGN_OF_BAD: dict[Any, int] = {_FDE: 1, _UNFLAGGED_FDE: 1, column("psnr"): -1}
_MOST_BRANCHES = 16
_MOST_STEPS = 12
_TYPICAL_CANDIDATES = 64


def _spaced(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _panels(truth: TrueBranches, row: int, predicted: Array) -> list[Panel]:
    task, start = truth.log.task, truth.log.starts.state[row]
    lengths = truth.layout.lengths[[row]]
    sides = [truth.paths.mean[row], held(continuous(task, predicted[[row]], start[None]).mean(axis=1), lengths)[0]]
    paths = [np.concatenate([np.broadcast_to(start, side[:, :1].shape), side], axis=1) for side in sides]
    branches, steps = _spaced(len(paths[0]), _MOST_BRANCHES), _spaced(paths[0].shape[1], _MOST_STEPS)
    groups = {name: task.groups[name] for name in position_groups(task)[:2]} or {"state": whole_state(task)}
    panels = []
    for name, group in groups.items():
        # A group of more than two fields is shown by the two along which the branches spread most.
        spread = sum(np.ptp(side[..., list(group)], axis=(0, 1)) for side in paths)
        fields = sorted(np.array(group)[np.argsort(-spread, kind="stable")[:2]].tolist())
        points = [side[branches][:, steps][..., fields] for side in paths]
        axes = [task.fields[index] for index in fields]
        if len(fields) == 1:
            clock = np.broadcast_to(steps[:, None] * truth.skip, points[0].shape)
            points, axes = [np.concatenate([clock, side], axis=-1) for side in points], ["step", *axes]
        true, imagined = (side.round(5).tolist() for side in points)
        panels.append(Panel(title=name, axes=(axes[0], axes[1]), true=true, predicted=imagined))
    return panels


def batch_examples(
    capabilities: ModelCapabilities, truth: TrueBranches, terms: Terms, outputs: Outputs
) -> list[Example]:
    examples = []
    for metric in _SIGN_OF_BAD.keys() & terms.keys() - ({_FDE} if _UNFLAGGED_FDE in terms else set()):
        values = shown(terms[metric][:, -1, 0])
        ranked = np.lexsort((truth.log.ids, _SIGN_OF_BAD[metric] * values))
        if not len(ranked := ranked[terms[metric][ranked, -1, 1] > 0]):
            continue
        for kind, row in {"worst": int(ranked[-1]), "typical": int(ranked[len(ranked) // 2])}.items():
            shared = {"model_id": capabilities.model_id, "kind": kind, "context_id": str(truth.log.ids[row])}
            if metric == "psnr":
                true = truth.frames(view_of(capabilities))[row]
                picture = {"filmstrip_png": filmstrip_png(true, outputs["frames"][row, 0])}
                examples.append(Example.model_validate(shared | picture | {"metric": metric, "value": values[row]}))
            else:
                panels = {"panels": _panels(truth, row, outputs["states"])}
                examples.append(Example.model_validate(shared | panels | {"metric": metric, "value": values[row]}))
    return examples


def _badness(example: Example) -> tuple[float, str]:
    return _SIGN_OF_BAD[example.metric] * example.value, example.context_id


def shortlist(examples: list[Example]) -> list[Example]:
    """For one model: the worst so far, and a bounded number of candidates for the typical one."""
    kept: list[Example] = []
    for metric in _SIGN_OF_BAD:
        worst, typical = (
            [e for e in examples if (e.metric, e.kind) == (metric, kind)] for kind in ("worst", "typical")
        )
        kept += sorted(worst, key=_badness)[-1:] + typical[:_TYPICAL_CANDIDATES]
    return kept


def final_examples(examples: list[Example], terms: Terms) -> list[Example]:
    """For one model: the worst context, and the candidate that is nearest to the median."""
    chosen = []
    for metric in (metric for metric in _SIGN_OF_BAD if any(example.metric == metric for example in examples)):
        median = float(np.median(terms[metric][:, 0]))
        own = [example for example in shortlist(examples) if example.metric == metric]
        chosen += [own[0], min(own[1:], key=lambda example: (abs(example.value - median), example.context_id))]
    return chosen
