"""Which prompts have a video."""

import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard.files import MAX_FILE_BYTES, json_values, read_result_text
from wamprobe_gym.scorecard.records import shown
from wamprobe_gym.storage.errors import explained

_SUFFIXES = {".mp4", ".mov", ".mkv", ".avi", ".webm", ".gif"}
# The AR and IGNav evaluators key an episode by the path of its own result file.
_EPISODE_PATH = re.compile(r"(?:^|/)([^/]+)/E(\d{1,9})/[^/]+$")


def video_ids(folder: Path) -> set[str]:
    with explained("read", folder):
        return {path.stem for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.is_file()}


def prompt_of_episode(episode: str) -> str:
    match = _EPISODE_PATH.search(episode)
    return f"{match[1]}_E{int(match[2]):03d}" if match else episode


def _unzipped(path: Path) -> str:
    try:
        with explained("read", path), gzip.open(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (EOFError, zlib.error) as error:
        raise WamprobeError(f"{path} is damaged: {error}") from error
    if len(data) > MAX_FILE_BYTES:
        raise WamprobeError(f"{path} unpacks to over {MAX_FILE_BYTES:,} bytes, which is the limit")
    return data.decode(errors="replace")


def read_prompts(path: Path) -> set[str]:
    """Prompt ids from the benchmark's episode list, a JSON list of ids, or a text with one id a line."""
    text = _unzipped(path) if path.suffix == ".gz" else read_result_text(path)
    records = json_values(text, path)
    if records is None:
        return {line.strip() for line in text.splitlines() if line.strip()}
    if len(records) == 1:
        body = records[0].get("episodes") if isinstance(records[0], dict) else records[0]
        records = body if isinstance(body, list) else records
    return {_prompt_id(record, path) for record in records}


def _prompt_id(record: Any, path: Path) -> str:
    if isinstance(record, str | int):
        return str(record)
    if isinstance(record, dict):
        for field in ("question_id", "prompt_id"):
            if record.get(field) is not None:
                return str(record[field])
        if "scene_id" in record and re.fullmatch(r"\d{1,9}", episode := str(record.get("episode_id"))):
            scene = str(record["scene_id"]).rpartition("/")[2].partition(".")[0]
            return f"{scene}_E{int(episode):03d}"
    raise WamprobeError(f"{path}: {shown(record)} has no prompt_id, question_id, or scene_id and episode_id")


def coverage(expected: Iterable[str], found: Iterable[str]) -> dict[str, Any]:
    expected, found = set(expected), set(found)
    return {
        "expected_count": len(expected),
        "matched_count": len(expected & found),
        "missing_ids": sorted(expected - found),
        "unexpected_ids": sorted(found - expected),
        "complete": bool(expected) and expected <= found,
    }
