"""Which prompts have a video."""

import gzip
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard.files import MAX_FILE_BYTES, json_values, read_result_text
from wamprobe_gym.scorecard.records import shown
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.errors import explained

_SUFFIXES = {".mp4", ".mov", ".mkv", ".avi", ".webm", ".gif"}
# The AR and IGNav evaluators key an episode by the path of its own result file.
_EPISODE_PATH = re.compile(r"(?:^|/)([^/]+)/E(\d{1,9})/[^/]+$")


def _video_ids(folder: Path) -> set[str]:
    with explained("read", folder):
        return {path.stem for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.is_file()}


def _prompt_of_episode(episode: str) -> str:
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


def coverage(
    folders: list[Path], episodes: set[str], videos: StrPath | None, prompts: StrPath | None, notes: list[str]
) -> dict[str, Any]:
    """`videos` and `prompts`, if given, stand in for the results' own `folders` and `episodes`."""
    found = {name for folder in (folders if videos is None else [Path(videos)]) for name in _video_ids(folder)}
    expected: set[str] = set()
    if prompts is not None:
        expected = read_prompts(Path(prompts))
    elif found or videos is not None:
        uses = Counter(map(_prompt_of_episode, episodes))
        expected = set(uses)
        if repeated := [prompt for prompt, count in uses.items() if count > 1]:
            notes.append(
                f"Episodes of different tasks share {len(repeated)} of the prompt ids, such as "
                f"{shown(min(repeated))}, so one video counts for all of them: check each task's videos alone."
            )
        if not expected:
            notes.append("No prompt ids are known to match the videos with: list them with --prompts.")
    if missing := expected - found:
        notes.append(f"{len(missing)} of {len(expected)} prompts have no video, such as {shown(min(missing))}.")
    return {
        "expected_count": len(expected),
        "matched_count": len(expected & found),
        "missing_ids": sorted(expected - found),
        "unexpected_ids": sorted(found - expected),
        "complete": bool(expected) and expected <= found,
    }
