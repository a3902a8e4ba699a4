"""World-in-World's metrics, computed from its per-episode details."""

from statistics import fmean
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names, numbers
from wamprobe_gym.scorecard.records import Reading, Score, Sheet, shown

_OUTCOMES = {"AR": ("score",), "AEQA": ("score",), "IGNav": ("sr",), "Manip": ("task_success", "sr")}


class Episodes:
    def __init__(self, sheet: Sheet) -> None:
        self.source = sheet.source
        self.rows: dict[str, dict[str, Any]] = {}
        for episode, fields in sheet.episodes.items():
            if not isinstance(fields, dict):
                raise WamprobeError(f"{self._label(episode)} is {shown(fields)}, not an object")
            self.rows[episode] = {names.key(name): value for name, value in fields.items()}

    def _label(self, episode: str) -> str:
        return f"{self.source}: episode {shown(episode)}"

    def _has(self, field: str) -> bool:
        return any(names.key(field) in row for row in self.rows.values())

    def _column(self, field: str) -> list[float | None]:
        values = []
        for episode, row in self.rows.items():
            value = row.get(names.key(field))
            if str(value).lower() in ("true", "false"):
                value = int(str(value).lower() == "true")
            values.append(numbers.plain(value, f"{self._label(episode)}: {field}"))
        return values

    def task(self) -> str | None:
        """The task that the fields and grades show. A score of 1 is right in AR, and the worst in AEQA."""
        if self._has("task_success") or self._has("sr"):
            return "Manip" if self._has("task_success") else "IGNav"
        grades = [grade for grade in self._column("score") if grade is not None]
        return "AEQA" if max(grades, default=1) > 1 else "AR" if 0 in grades else None

    def has_outcomes(self) -> bool:
        return any(self._has(field) for fields in _OUTCOMES.values() for field in fields)

    def _outcomes(self, task: str) -> list[float]:
        """Each episode's result on 0 to 1."""
        field = next(filter(self._has, _OUTCOMES[task]), _OUTCOMES[task][0])
        outcomes = []
        for episode, value in zip(self.rows, self._column(field), strict=True):
            if value is None or not (1 <= value <= 5 if task == "AEQA" else value in (0, 1)):
                allowed = "a grade from 1 to 5" if task == "AEQA" else "0 or 1"
                found = f"no {field}" if value is None else f"{field} {value:g}"
                raise WamprobeError(
                    f"{self._label(episode)} has {found}, where task {task} needs {allowed}: correct it, or "
                    "name the right task with --task"
                )
            outcomes.append((value - 1) / 4 if task == "AEQA" else value)
        return outcomes

    def scores(self, task: str, reading: Reading) -> dict[str, Score]:
        outcomes = self._outcomes(task)
        found = {names.TASKS[task][0]: outcomes}
        if task in ("IGNav", "AEQA"):
            metric = names.TASKS[task][1]
            weighted = self._weighted_by_path(task, outcomes)
            if isinstance(weighted, str):
                reading.reasons[metric] = weighted
                reading.notes.append(f"{metric} was not computed from the episodes: {weighted}.")
            else:
                found[metric] = weighted
                if skipped := len(outcomes) - len(weighted):
                    reading.notes.append(
                        f"{self.source}: {metric} leaves out {skipped} of {len(outcomes)} episodes, which "
                        "have no traj_dist, as World-in-World does."
                    )
        return {
            metric: Score(fmean(values), fmean(values), self.source, {"from": "details", "episodes": len(values)})
            for metric, values in found.items()
        }

    def _weighted_by_path(self, task: str, outcomes: list[float]) -> list[float] | str:
        """Each outcome times reference / max(taken, reference), or why that can't be had."""
        field = "traj_dist" if task == "AEQA" else "traj_len"
        weighted = []
        for episode, outcome, taken, reference in zip(
            self.rows, outcomes, self._column(field), self._column("demo_len"), strict=True
        ):
            if taken is None and task == "AEQA":
                continue
            if taken is None or reference is None:
                return f"{self._label(episode)} has no {field if taken is None else 'demo_len'}"
            if not max(taken, reference):
                return f"{self._label(episode)} has 0 for both {field} and demo_len"
            weighted.append(outcome * reference / max(taken, reference))
        return weighted or f"{self.source}: no episode has a {field}"
