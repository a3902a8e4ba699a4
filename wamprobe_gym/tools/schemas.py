"""JSON Schemas of the stored files, generated from the code: `python -m wamprobe_gym.tools.schemas FOLDER`."""

import sys
from pathlib import Path
from typing import Any

from wamprobe_gym.logs.datasets import DatasetRecord
from wamprobe_gym.logs.format import LogManifest
from wamprobe_gym.logs.goal_pairs import GoalPairs
from wamprobe_gym.records.experience import ExperienceLayout
from wamprobe_gym.records.run import LatencyDocument, ResultRow
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.results.comparison import Comparison
from wamprobe_gym.snapshots.snapshot import SnapshotDocument
from wamprobe_gym.storage.atomic import write_files
from wamprobe_gym.storage.documents import DocumentPart, json_bytes

_FILES: dict[str, type[DocumentPart]] = {
    "snapshot": SnapshotDocument,
    "goals": GoalPairs,
    "experience": ExperienceLayout,
    "log-manifest": LogManifest,
    "run-summary": RunSummary,
    "run-row": ResultRow,
    "latency": LatencyDocument,
    "comparison": Comparison,
    "dataset-record": DatasetRecord,
}


def schemas() -> dict[str, Any]:
    return {f"{name}.schema.json": kind.model_json_schema() for name, kind in _FILES.items()}


if __name__ == "__main__":
    write_files(Path(sys.argv[1]), {name: json_bytes(schema, indent=True) for name, schema in schemas().items()})
