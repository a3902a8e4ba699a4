import json
import subprocess
import sys
from contextlib import suppress
from email import message_from_string
from pathlib import Path

import numpy as np
import pytest
import typer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from wamprobe_gym import WamprobeError
from wamprobe_gym.cli.doctor import doctor
from wamprobe_gym.tools import doctor as install
from wamprobe_gym.tools.model_files import check_models

PINNED, OTHER = "1a" * 20, "2b" * 20
ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180's example
FILE = {"path": "weights/a.pt", "bytes": 3, "sha256": ABC}
MODEL = {"name": "m", "revision": PINNED, "folder": "m", "files": [FILE]}
MANIFEST = {"format": "wamprobe-gym/model-manifest", "version": 1, "store_root": "store", "models": [MODEL]}
STARWAM = Path(__file__).parents[2] / "environments" / "starwam" / "manifest.json"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(install, "_GL_PROBE", "print('egl')")
    write("manifest.json", json.dumps(MANIFEST))
    write("store/m/weights/a.pt", "abc")


def checked(verify_hashes=False, root=None):
    return {c.name: f"{c.status}: {c.detail}" for c in check_models(Path("manifest.json"), root, verify_hashes)}


def run(*arguments):
    app = typer.Typer()
    app.command()(doctor)
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


@pytest.mark.parametrize(
    ("content", "verify_hashes", "expected"),
    [
        ("abc", True, "ok: 3 bytes, as pinned; SHA-256 matches"),
        ("abd", False, "ok: 3 bytes, as pinned; hash not checked"),
        ("abd", True, "fail: SHA-256 is a52d159f"),
        ("ab", False, "fail: size is 2 bytes, not 3"),
        (
            "version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\nsize 3\r\n",
            False,
            "fail: a Git LFS",
        ),
    ],
)
def test_files(content, verify_hashes, expected):
    write("store/m/weights/a.pt", content)
    assert checked(verify_hashes)["weights/a.pt"].startswith(expected)


def test_missing_and_linked_files():
    assert checked(root=Path("elsewhere"))["weights/a.pt"].startswith("fail: missing")
    Path("store/m/weights/a.pt").rename("blob")
    Path("store/m/weights/a.pt").symlink_to(Path("blob").resolve())
    assert checked(True)["weights/a.pt"].startswith("ok")


@pytest.mark.parametrize("commit", [PINNED, OTHER])
@pytest.mark.parametrize(
    "files",
    [
        {".git/HEAD": "{}\n"},
        {".git/HEAD": "ref: refs/heads/main\n", ".git/refs/heads/main": "{}\n"},
        {".git/HEAD": "ref: refs/heads/main\n", ".git/packed-refs": "# pack-refs\n{} refs/heads/main\n"},
        {".cache/huggingface/download/weights/a.pt.metadata": "{}\netag\n1.0\n"},
    ],
)
def test_revisions(files, commit):
    assert checked()["revision"].startswith("warn: unknown")
    for name, text in files.items():
        write(f"store/m/{name}", text.format(commit))
    assert checked()["revision"] == (f"ok: {PINNED}" if commit == PINNED else f"fail: {OTHER}, not the pinned {PINNED}")


def test_a_checkpoint_of_ones_own_needs_no_revision():
    write("manifest.json", json.dumps(MANIFEST | {"models": [{"name": "m", "folder": "m", "files": [FILE]}]}))
    assert list(checked()) == [FILE["path"]]


def test_a_link_to_a_cached_snapshot_shows_its_revision():
    Path("snapshots").mkdir()
    Path("store/m").rename(f"snapshots/{OTHER}")
    Path("store/m").symlink_to(Path(f"snapshots/{OTHER}").resolve())
    assert checked()["revision"].startswith(f"fail: {OTHER}")


def test_a_manifest_of_wamprobe_is_found_where_it_keeps_it():
    whole = {"name": "w", "revision": PINNED, "target": "m", "required_paths": ["weights/a.pt", "empty"]}
    some = {"name": "s", "revision": PINNED, "target": "m", "required_files": [FILE], "license": "MIT"}
    old = {"schema_version": "0.1", "store_root": "store", "required_now": [whole, some]}
    write("configs/models/upstream_models.json", json.dumps(old))
    write("store/m/empty", "")
    result = run("--verify-hashes", "--json")
    found = [(c["section"], c["name"], c["status"]) for c in json.loads(result.stdout)["checks"][-4:]]
    assert found == [
        ("w", "weights/a.pt", "ok"),
        ("w", "empty", "fail"),
        ("s", "revision", "warn"),
        ("s", "weights/a.pt", "ok"),
    ]
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "neither in the format"),
        ({"version": 2}, "format version 2"),
        ({"models": []}, "malformed at models"),
        ({"models": [MODEL | {"revision": "main"}]}, r"models\.0\.revision"),
        ({"models": [MODEL | {"files": [{"path": "a", "sha265": ABC}]}]}, "sha265"),
        *[({"models": [MODEL | {"files": [name]}]}, "stays inside") for name in ("../x", "/x", "C:x", "a\\b", "\0")],
    ],
)
def test_bad_manifests(change, message):
    write("manifest.json", json.dumps(MANIFEST | change))
    with pytest.raises(WamprobeError, match=message):
        checked()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*FILE, *MODEL]), inner, max_size=3),
    max_leaves=5,
)


@settings(deadline=None, max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(MODEL)), JSON)
def test_any_manifest_is_checked_or_refused(field, value):
    write("manifest.json", json.dumps(MANIFEST | {"models": [MODEL | {field: value}]}))
    with suppress(WamprobeError):
        assert checked(True)


def test_the_starwam_manifest_lists_what_an_empty_store_lacks():
    result = run("--manifest", str(STARWAM), "--store-root", "nothing")
    assert result.exit_code == 1
    assert "fail   starwam-libero/mot/starwam_wan225b_mot.pt: missing" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("12 of ")


def test_this_install_passes():
    result = run("--manifest", "manifest.json")
    assert result.exit_code == 0
    assert f"ok     numpy: {np.__version__}" in result.stdout
    assert "extra: dask" in result.stdout
    assert "pytest" not in result.stdout.replace(str(Path.cwd()), "")
    with pytest.raises(WamprobeError, match="name them with --manifest"):
        run("--verify-hashes")


def test_a_broken_install(monkeypatch):
    versions = {
        "wamprobe-gym": "1",
        "a": "1.10.0",
        "b": "3.4.0",
        "pygame": "2",
        "pygame-ce": "2",
        "hf-libero": "1",
    }
    needs = ["a<2,>=1.9", "b==3.3.2; extra == 'sim'", "c>=1", 'd; extra == "sim"', "e; extra == 'lint'"]
    extras = "Provides-Extra: sim\nProvides-Extra: lint"
    monkeypatch.setattr(install, "installed_version", versions.get)
    monkeypatch.setattr(install.metadata, "requires", lambda name: needs)
    monkeypatch.setattr(install.metadata, "metadata", lambda name: message_from_string(extras))
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    monkeypatch.setenv("WAMPROBE_LIBERO_ASSETS", "nowhere")
    assert {check.name: check.status for check in install.check_install()} == {
        "python": "ok",
        "wamprobe-gym": "ok",
        "a": "ok",
        "b": "warn",
        "c": "fail",
        "d": "absent",
        "pygame": "warn",
        "ffmpeg": "warn",
        "OpenGL": "absent",
        "LIBERO assets": "warn",
    }
    versions.clear()
    assert install.check_install()[1].status == "warn"


def test_opengl_is_tried_in_another_process(monkeypatch):
    def opengl():
        return next(f"{c.status}: {c.detail}" for c in install.check_install() if c.name == "OpenGL")

    monkeypatch.undo()
    monkeypatch.setattr(install, "installed_version", lambda name: "1")
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert opengl().startswith("warn: frames need OpenGL, but MUJOCO_GL is 'disable'")
    monkeypatch.setattr(install, "_GL_PROBE", "import os; os._exit(139)")
    assert opengl() == "warn: the driver crashed with status 139"
    monkeypatch.setattr(install, "_GL_PROBE", "print('osmesa')")
    assert opengl() == "ok: an off-screen context opens through osmesa"

    def hang(command, **options):
        raise subprocess.TimeoutExpired(command, 60)

    monkeypatch.setattr(install.subprocess, "run", hang)
    assert opengl() == "warn: no context after 60 s"
