"""The scorecard and its three files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.records import Score
from wamprobe_gym.storage.atomic import StrPath, require_writable_folder, write_files
from wamprobe_gym.storage.documents import json_bytes
from wamprobe_gym.storage.replacing import require_replaceable

FLAT_FILE, TABLE_FILE = "world_in_world_metrics.json", "raw_metric_table.jsonl"
_CARD_FILE = "scorecard.json"


def require_output_folder(folder: Path) -> None:
    require_writable_folder(folder)
    require_replaceable(folder, "a scorecard", {TABLE_FILE: '"metric_id"', _CARD_FILE: '"benchmark_id"'}, [FLAT_FILE])


def _encodable(value: Any) -> Any:
    """A file name or a JSON escape can hold half a surrogate pair, which UTF-8 can't."""
    if isinstance(value, dict):
        return {name: _encodable(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _row(metric: str, score: Score | None, reason: str) -> dict[str, Any]:
    own_run = score is not None and not score.comparable
    return {
        "metric_id": metric,
        "name": names.TITLES[metric],
        "available": score is not None,
        "raw_score": score and score.raw,
        "normalized_score": score and score.value,
        "score": score and score.value,
        "higher_is_better": True,
        "group": "aggregate" if metric == names.AVERAGE else "utility",
        "source": score and score.source,
        "components": (score.components if score else {}) | ({"leaderboard_comparable": False} if own_run else {}),
        "reason": None if score else reason,
    }


def _provenance(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Where the scores come from, under the keys that WorldFoundry's validator and reports look for."""
    read = [row for row in rows if row["available"] and "of" not in row["components"]]
    models = [row["components"]["model_id"] for row in read if "model_id" in row["components"]]
    own = [row["metric_id"] for row in rows if row["components"].get("leaderboard_comparable") is False]
    reasons = ["The scores were read from results; none of World-in-World's tasks was run."]
    if own:
        reasons.append(f"Not comparable with the World-in-World leaderboard: {', '.join(own)}.")
    return {
        "dataset": {"sources": list(dict.fromkeys(row["source"] for row in read))},
        "model": {"model_id": models[0]} if models else {},
        "generation": {},
        "eligibility": {"leaderboard_valid": False, "leaderboard_eligible": False, "reasons": reasons},
    }


class Scorecard:
    """World-in-World's eight metrics, on 0 to 1. `scorecard()` makes one.

    Attributes:
        notes: Everything that was left out, averaged or decided along the way, one sentence each.
    """

    def __init__(
        self, scores: Mapping[str, Score], reasons: Mapping[str, str], videos: dict[str, Any], notes: Sequence[str]
    ) -> None:
        self._rows: list[dict[str, Any]] = _encodable(
            [_row(metric, scores.get(metric), reasons.get(metric, "not in the results")) for metric in names.TITLES]
        )
        self._videos = _encodable(videos)
        self.notes: tuple[str, ...] = tuple(_encodable(list(dict.fromkeys(notes))))

    @property
    def table(self) -> pd.DataFrame:
        """One row per `metric_id` (the index), as in `raw_metric_table.jsonl`. A missing score is NaN."""
        table = pd.DataFrame(_encodable(self._rows)).set_index("metric_id")
        return table.astype(dict.fromkeys(["raw_score", "normalized_score", "score"], float))

    def save(self, path: StrPath) -> list[Path]:
        """Write `world_in_world_metrics.json`, `raw_metric_table.jsonl` and `scorecard.json` to a folder, or none."""
        flat = {row["metric_id"]: row["score"] for row in self._rows if row["available"]}
        card = {
            "schema_version": "worldfoundry-scorecard",
            "benchmark": {"benchmark_id": "world-in-world", "name": "World-in-World"},
            **_provenance(self._rows),
            "metrics": {
                "leaderboard": flat,
                "per_metric": {row["metric_id"]: row for row in self._rows},
                "summary": {"available_metric_count": len(flat), "declared_metric_count": len(self._rows)},
            },
            "run": {"status": "succeeded"},
            "leaderboard_valid": False,
            "coverage": {"videos": self._videos},
            "artifacts": {"metrics": FLAT_FILE, "raw_metric_table": TABLE_FILE, "scorecard": _CARD_FILE},
            "notes": self.notes,
        }
        files = {
            FLAT_FILE: json_bytes(flat, indent=True),
            TABLE_FILE: b"".join(map(json_bytes, self._rows)),
            _CARD_FILE: json_bytes(card, indent=True),
        }
        require_output_folder(Path(path))
        return write_files(Path(path), files)

    def __repr__(self) -> str:
        return f"Scorecard\n{self.table['score'].to_string()}"
