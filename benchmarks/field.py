"""`diagnose` on outside envs, as whole processes, beside release 0.2.0. Rewrites the tables in docs/performance.md.

Usage: field.py FOLDER [PART ...]. The folder keeps the networks and each finished measurement, so a run can go on.
The parts are `before`, `now` and `whole`; with none, all run. All three take about two hours.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from field_models import SUBJECTS
from pages import rewrite_table

ROOT, RELEASE = Path(__file__).parents[1], "ad8ac48"
FOLDER = Path(sys.argv[1]).resolve()
UNITS = {"s": 1, "min": 60, "h": 3600}
PROJECTED = ("PushT", "LunarLander")


def process(name, kind, *, is_whole=False, **settings):
    """Its seconds, and each total that it foretold with the time at which it did."""
    subject, began, foretold = SUBJECTS[name], time.perf_counter(), []
    command = [ROOT / f".venv-{subject.venv}/bin/python", ROOT / "benchmarks/field_models.py", name, kind, FOLDER]
    command += [] if is_whole or subject.steps is None else [str(subject.steps)]
    with open(FOLDER / f"{name}-{kind}-{'before' if 'PYTHONPATH' in settings else is_whole}.txt", "w") as report:
        settings = os.environ | {"OMP_NUM_THREADS": "1", "MUJOCO_GL": "egl"} | settings
        child = subprocess.Popen(command, stdout=report, stderr=subprocess.PIPE, text=True, env=settings)
        for line in child.stderr:
            report.write(line)
            if found := re.search(r"about ([\d.]+) (s|min|h)( left)?", line):
                now = time.perf_counter() - began
                foretold.append((now, float(found[1]) * UNITS[found[2]] + now * bool(found[3])))
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{name}, {kind} failed: see {report.name}")
    return {"wall": time.perf_counter() - began, "cpu": usage.ru_utime + usage.ru_stime, "foretold": foretold}


def measured(label, measure):
    if not (path := FOLDER / f"{label}.json").exists():
        path.write_text(json.dumps(measure()))
        print(label, path.read_text()[:60], flush=True)
    return json.loads(path.read_text())


def before(name, kind):
    """The release works on one core, so its processor time is its wall time on an idle machine, or less."""
    if not (source := FOLDER / RELEASE).exists():
        source.mkdir()
        subprocess.run(f"git archive {RELEASE} wamprobe_gym | tar -x -C '{source}'", shell=True, check=True, cwd=ROOT)
    kind, times = ("part", 16) if name in PROJECTED else (kind, 1)
    return times * measured(f"before-{name}-{kind}", lambda: process(name, kind, PYTHONPATH=str(source)))["cpu"]


def verdict(name):
    said = (FOLDER / f"{name}-sound-False.txt").read_text()
    return "no" if "sound doesn't control" in said else "yes" if "sound controls" in said else "open"


def now(name):
    """The two models, each with a cold cache. Where that is quick, another sound one then finds the first's."""
    with tempfile.TemporaryDirectory() as scratch:

        def timed(kind, cache):
            return measured(f"now-{name}-{kind}", lambda: process(name, kind, XDG_CACHE_HOME=f"{scratch}/{cache}"))

        found = {"sound": timed("sound", "a"), "failing": timed("failing", "b")}
        return (
            found
            if verdict(name) == "no" or name in PROJECTED
            else found | {"second": timed("second", "a"), "own": timed("own", "c")}
        )


def whole(name):
    label = f"{'whole' if SUBJECTS[name].steps else 'now'}-{name}-sound"
    with tempfile.TemporaryDirectory() as scratch:
        return measured(label, lambda: process(name, "sound", is_whole=True, XDG_CACHE_HOME=scratch))


def worst_estimate(run):
    """The most that its estimate of the whole was off by, as a factor, after its first tenth."""
    early = [total for at, total in run["foretold"] if at <= run["wall"] / 10][-1:]
    later = [total for at, total in run["foretold"] if at > run["wall"] / 10]
    return max((max(total / run["wall"], run["wall"] / total) for total in early + later), default=math.nan)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    parts = sys.argv[2:] or ["before", "now", "whole"]
    for name in (name for name in SUBJECTS if not (FOLDER / f"{name}-sound.npz").exists()):
        process(name, "train")
    old = {name: [before(name, kind) for kind in ("sound", "failing")] for name in SUBJECTS if "before" in parts}
    new = {name: now(name) for name in SUBJECTS if "now" in parts}
    if old and new:
        ratios = {name: sum(old[name]) / (new[name]["sound"]["wall"] + new[name]["failing"]["wall"]) for name in old}
        rows = [
            [
                name,
                SUBJECTS[name].steps or "all",
                verdict(name),
                *(f"{seconds:,.0f}" for seconds in old[name]),
                *(f"{new[name][kind]['wall']:.0f}" for kind in ("sound", "failing")),
                f"{ratios[name]:.1f}",
                f"{new[name]['second']['wall'] / new[name]['own']['wall']:.1f}" if "own" in new[name] else "–",
                " and ".join(f"{worst_estimate(new[name][kind]):.1f}" for kind in ("sound", "failing")),
            ]
            for name in SUBJECTS
        ]
        rows.append(["Geometric mean", *[""] * 6, f"{math.prod(ratios.values()) ** (1 / len(ratios)):.1f}", "", ""])
        header = ["Env", "Steps", "The larger controls", "0.2.0, larger", "0.2.0, smaller", "Larger", "Smaller"]
        header += ["Times faster", "Second checkpoint", "Estimate off by"]
        rewrite_table("field", header, rows, "performance.md")
    if "whole" in parts:
        rows = [[name, f"{whole(name)['wall']:.0f}"] for name in SUBJECTS if name not in PROJECTED]
        rewrite_table("whole", ["Env", "Seconds"], rows, "performance.md")
