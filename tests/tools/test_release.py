"""`release-audit`, on archives made by hand from a tiny repository."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

PACKAGE = {"wamprobe_gym/__init__.py": b"", "wamprobe_gym/py.typed": b""}
INFO = "wamprobe_gym-1.0.dist-info"


def build(wheel_change, sdist_change):
    for name, content in PACKAGE.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
    for line in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm package"):
        subprocess.run(["git", *line.split()], check=True)
    Path("dist").mkdir()
    files = PACKAGE | {f"{INFO}/licenses/LICENSE": b"", f"{INFO}/entry_points.txt": b""} | wheel_change
    files = {name: content for name, content in files.items() if content is not None}
    digests = {
        name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1] for name, data in files.items()
    }
    with zipfile.ZipFile("dist/wamprobe_gym-1.0-py3-none-any.whl", "w") as wheel:
        for name, content in (
            {f"{INFO}/RECORD": "".join(f"{n},sha256={d},0\n" for n, d in digests.items())} | files
        ).items():
            wheel.writestr(name, content)
    with tarfile.open("dist/wamprobe_gym-1.0.tar.gz", "w:gz") as sdist:
        for name, content in (PACKAGE | {"PKG-INFO": b"Version: 1.0\n"} | sdist_change).items():
            member = tarfile.TarInfo(f"wamprobe_gym-1.0/{name}")
            member.size = len(content)
            sdist.addfile(member, io.BytesIO(content))


def test_a_clean_release_is_recorded_with_its_commit(command):
    build({}, {})
    assert command("release-audit")[0] == 0
    audit = json.loads(Path("dist/release-audit.json").read_text())
    assert audit["commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    for artifact in audit["artifacts"]:
        assert artifact["sha256"] == hashlib.sha256(Path("dist", artifact["name"]).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("wheel_change", "sdist_change", "cause"),
    [
        ({"wamprobe_gym/py.typed": None}, {}, "lacks wamprobe_gym/py.typed"),
        ({"wamprobe_gym/__init__.py": b"edited"}, {}, "differs from the commit"),
        ({f"{INFO}/RECORD": b""}, {}, "doesn't match its RECORD"),
        ({"../evil.py": b""}, {}, "unsafe path"),
        ({}, {".env": b"secret"}, "sdist holds .env"),
        ({}, {"PKG-INFO": b"Version: 2.0\n"}, "not of the wheel's version"),
    ],
)
def test_a_faulty_release_is_refused(command, wheel_change, sdist_change, cause):
    build(wheel_change, sdist_change)
    status, _, err = command("release-audit")
    assert (status, cause in err) == (1, True)
    assert not Path("dist/release-audit.json").exists()
