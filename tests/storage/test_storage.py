"""Stored files: round trips, committed fixtures, and damage."""

import errno
import io
import json
import os
import shutil
import zipfile
from collections import deque

import gymnasium as gym
import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import BLOCKPUSH, FIXTURES, POINTMASS, ROOT, folder_bytes, gliding

import wamprobe_gym as wp
from wamprobe_gym.logs.datasets import validate_dataset
from wamprobe_gym.models import from_predictions
from wamprobe_gym.storage.archives import read_archive
from wamprobe_gym.storage.cache import Cache
from wamprobe_gym.storage.documents import content_sha256
from wamprobe_gym.storage.packing import pack, unpack
from wamprobe_gym.tools.schemas import schemas

V1 = FIXTURES / "v1"
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
plain_data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
    | arrays.from_dtype(np.dtype("float32")),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
        | st.lists(inner, max_size=3).map(lambda items: deque(items, 3))
    ),
    max_leaves=8,
)


@given(plain_data)
def test_plain_data_keeps_its_types_and_bits(value):
    again = unpack(pack(value))
    assert repr(again) == repr(value)
    assert pack(again) == pack(value)


@given(st.binary(max_size=40))
def test_unpacking_rubbish_fails_cleanly_or_gives_plain_data(data):
    try:
        value = unpack(data)
    except wp.WamprobeError as error:
        value = str(error)
    assert isinstance(pack(value), bytes)


@pytest.mark.parametrize("env_id", [BLOCKPUSH, "wamprobe/OccludedObject-v0", "CartPole-v1"])
def test_a_saved_log_gives_the_same_run(env_id, tmp_path):
    log = wp.record(env_id, contexts=12, seed=3)
    log.save(tmp_path / "log")
    loaded = wp.BranchLog.load(tmp_path / "log")
    pd.testing.assert_frame_equal(loaded.to_frame(), log.to_frame())
    for name, source in (("live", log), ("loaded", loaded), ("streamed", tmp_path / "log")):
        wp.evaluate(wp.baselines(source), source).save(tmp_path / name)
    assert folder_bytes(tmp_path / "live") == folder_bytes(tmp_path / "loaded") == folder_bytes(tmp_path / "streamed")
    wp.Result.load(tmp_path / "live").save(tmp_path / "again")
    assert folder_bytes(tmp_path / "again") == folder_bytes(tmp_path / "live")

    inputs = np.load(next((tmp_path / "log/inputs").iterdir()), allow_pickle=False)
    assert set(inputs) == {
        "ids",
        "states",
        "observations",
        "past_actions",
        "elapsed",
        "goal",
        "instruction",
        "actions",
    }
    assert np.array_equal(inputs["states"], log.context.states)


@pytest.mark.filterwarnings("ignore:.*recorded under MuJoCo")
def test_version_1_files_still_open():
    env = gym.wrappers.FrameStackObservation(gym.make(POINTMASS), 2)
    assert wp.restore(env, wp.Snapshot.load(V1 / "snapshot.json")).tolist() == [[0, 0, 1, 1], [0.25, 0, 1, 1]]
    assert env.step([0, 1])[0].tolist() == [[0.25, 0, 1, 1], [0.25, 0.25, 1, 1]]
    for name in ("log", "cartpole-log"):
        log = wp.BranchLog.load(V1 / name)
        assert log.fingerprint == json.loads((V1 / name / "manifest.json").read_text())["fingerprint"]
        assert wp.evaluate(wp.baselines(log)[0], log).table.state_fde.item() < 1e-6
    drawer = wp.BranchLog.load(V1 / "libero-log")
    np.testing.assert_allclose(drawer.task.score(drawer.states[0, :, -1], drawer.context.goal), drawer.returns[0])
    assert wp.Result.load(V1 / "run").table.state_fde.to_dict() == {"glide": 0.4}
    loop = wp.Result.load(V1 / "closed-loop-run")
    assert loop.table.closed_loop_return.to_dict() == {"no-op": -1}
    assert len(loop.latency) == 1
    assert validate_dataset(V1 / "dataset.jsonl") == "2 valid contexts of wamprobe/PointMass-v0"
    for name in ("predictions.npz", "predictions.csv"):
        assert wp.evaluate(from_predictions(V1 / name, V1 / "log"), V1 / "log").table.state_fde.item() == 0.4


@pytest.mark.parametrize(
    ("schema", "file"),
    [
        *(
            ("snapshot", "snapshot.json"),
            ("log-manifest", "log/manifest.json"),
            ("run-summary", "../v3/diagnosis/summary.json"),
        ),
        *(("run-row", "run/results.jsonl"), ("latency", "closed-loop-run/latency.json")),
        *(("dataset-record", "dataset.jsonl"), ("comparison", "comparison.json")),
    ],
)
def test_published_schemas_match_the_code_and_the_files(schema, file):
    published = json.loads((ROOT / f"docs/schemas/{schema}.schema.json").read_text())
    text = (V1 / file).read_text()
    jsonschema.validate(json.loads(text.splitlines()[0] if file.endswith("l") else text), published)

    def outline(whole):
        return {
            name: (list(part["properties"]), part.get("required"))
            for name, part in {"": whole, **whole.get("$defs", {})}.items()
            # A schema that contains itself is only a reference, which older pydantic wraps in allOf.
            if not {"$ref", "allOf"} & part.keys()
        }

    assert outline(published) == outline(schemas()[f"{schema}.schema.json"]), "run make docs-assets"


def log_contents(folder):
    log = wp.BranchLog.load(folder / "log")
    return log.fingerprint, log.to_frame().to_csv()


READERS = {
    "snapshot.json": lambda folder: wp.Snapshot.load(folder / "snapshot.json"),
    "log/manifest.json": log_contents,
    "log/inputs/000000-000.npz": log_contents,
    "log/truth/000000-000.npz": log_contents,
    "run/summary.json": lambda folder: repr(wp.Result.load(folder / "run")),
    "run/results.jsonl": lambda folder: repr(wp.Result.load(folder / "run")),
    "dataset.jsonl": lambda folder: validate_dataset(folder / "dataset.jsonl"),
    "predictions.npz": lambda folder: repr(
        wp.evaluate(from_predictions(folder / "predictions.npz", V1 / "log"), V1 / "log")
    ),
}


def outcome(read, folder):
    try:
        return read(folder)
    except wp.WamprobeError as error:
        return "refused" if "\n" not in str(error) else error


@pytest.mark.parametrize("name", READERS)
@in_one_folder
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_cut_or_altered_file_is_refused_or_means_the_same(name, tmp_path, place, byte):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    data = (V1 / name).read_bytes()
    at = int(place * len(data))
    (tmp_path / name).write_bytes(data[:at] if byte is None else data[:at] + bytes([byte]) + data[at + 1 :])
    assert outcome(READERS[name], tmp_path) in ("refused", READERS[name](V1))


@pytest.mark.parametrize("name", [name for name in READERS if ".json" in name])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_people_save_it_reads_the_same(name, encoding, tmp_path):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(("\r\n" + (V1 / name).read_text().replace("\n", " \r\n\r\n")).encode(encoding))
    assert READERS[name](tmp_path) == READERS[name](V1)


def resealed(path, change):
    body = json.loads(path.read_text())
    del body["sha256"]
    change(body)
    path.write_text(json.dumps(body | {"sha256": content_sha256(body)}))


@pytest.mark.parametrize("name", ["snapshot.json", "log/manifest.json", "run/summary.json"])
def test_newer_and_oversized_files_are_refused(name, tmp_path):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    resealed(tmp_path / name, lambda body: body.update(version=99))
    with pytest.raises(wp.WamprobeError, match=r"version 99.*upgrade"):
        READERS[name](tmp_path)
    os.truncate(tmp_path / name, 2**30)
    with pytest.raises(wp.WamprobeError, match="the limit is"):
        READERS[name](tmp_path)


@pytest.mark.parametrize("path", ["../predictions.npz", str(V1 / "predictions.npz"), "link.npz"])
def test_a_manifest_path_may_not_leave_its_folder(path, tmp_path):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    (tmp_path / "log/link.npz").symlink_to(tmp_path / "predictions.npz")
    resealed(tmp_path / "log/manifest.json", lambda body: body["shards"][0]["truth"].update(path=path))
    with pytest.raises(wp.WamprobeError, match="outside that folder"):
        wp.BranchLog.load(tmp_path / "log")


def test_a_manifest_cannot_name_code_to_import(tmp_path, monkeypatch):
    shutil.copytree(V1 / "cartpole-log", tmp_path / "log")
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    resealed(
        tmp_path / "log/manifest.json",
        lambda body: body["header"]["origin"].update(env_id="planted:CartPole-v1"),
    )
    result = wp.evaluate(wp.baselines(tmp_path / "log"), tmp_path / "log")
    assert list(result.table.index) == ["copy-last-frame"]


def test_archives_never_unpickle_or_trust_a_header():
    pickled, lying = io.BytesIO(), io.BytesIO()
    np.savez(pickled, ids=np.array([{}], dtype=object))
    with zipfile.ZipFile(lying, "w") as archive, archive.open("states.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for data, cause in ((pickled, "pickled objects"), (lying, "its size contradicts")):
        with pytest.raises(wp.WamprobeError, match=cause):
            read_archive(data.getvalue(), "the file")


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, monkeypatch):
    log, other = (wp.record(POINTMASS, contexts=5, seed=seed) for seed in (0, 1))
    log.save(tmp_path / "log")
    wp.evaluate(gliding(), log).save(tmp_path / "run")
    before, writes = folder_bytes(tmp_path), []

    def fills_up(descriptor):
        writes.append(descriptor)
        if len(writes) % 2 == 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fills_up)
    for saved, folder in ((other, "log"), (wp.evaluate(gliding(), other), "run")):
        with pytest.raises(wp.WamprobeError, match="No space left on device"):
            saved.save(tmp_path / folder)
    assert folder_bytes(tmp_path) == before


def test_a_log_replaces_a_log_but_never_other_files(tmp_path):
    for contexts in (600, 3):
        wp.record(POINTMASS, "reference", contexts).save(tmp_path / "log")
    assert len(folder_bytes(tmp_path)) == 3
    (tmp_path / "log/notes.txt").write_text("mine")
    with pytest.raises(wp.WamprobeError, match=r"other files, such as notes\.txt"):
        wp.record(POINTMASS, "reference", 5).save(tmp_path / "log")
    assert len(wp.BranchLog.load(tmp_path / "log")) == 3


@in_one_folder
@given(st.integers(0, 60), st.booleans())
def test_a_damaged_cache_entry_is_a_miss_with_a_warning(tmp_path, at, cut):
    cache = Cache(tmp_path)
    cache.put("abcd", {"x": 1})
    assert cache.get("abcd") == {"x": 1}
    data = (tmp_path / "ab/cd").read_bytes()
    (tmp_path / "ab/cd").write_bytes(data[:at] if cut else data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    with pytest.warns(UserWarning, match="damaged"):
        assert cache.get("abcd") is None
