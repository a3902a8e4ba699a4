"""JSON Schemas of the stored files, generated from the code: `python -m wamprobe_gym.studies.schemas FOLDER`."""

import sys
from pathlib import Path
from typing import Any

from wamprobe_gym.core.log_format import LogManifest
from wamprobe_gym.core.run_format import LatencyDocument, ResultRow, RunSummary
from wamprobe_gym.core.snapshot import SnapshotDocument
from wamprobe_gym.storage.atomic import write_files
from wamprobe_gym.storage.documents import Part, json_bytes
from wamprobe_gym.studies.comparison import Comparison
from wamprobe_gym.studies.datasets import DatasetRecord

_FILES: dict[str, type[Part]] = {
    "snapshot": SnapshotDocument,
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
