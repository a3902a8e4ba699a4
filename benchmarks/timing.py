"""What the benchmarks share: timing side by side, and the form of a row."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent


class Process(NamedTuple):
    seconds: float
    megabytes: float


def run_process(program, line):
    """Wall time and peak memory of one whole command. `OUT` in the line becomes a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        child = subprocess.Popen(
            [BIN / program, *line.replace("OUT", f"{folder}/out").split()], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        raise RuntimeError(f"{program} {line} failed")
    return Process(seconds, usage.ru_maxrss / 1024)


def interleaved(functions, repeats=7):
    """The best time of each function, taking turns so that a slow spell of the machine hits them all."""
    best = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            began = time.perf_counter()
            function()
            best[index] = min(best[index], time.perf_counter() - began)
    return best


def compared(name, ours, peer, unit, target):
    """A row, of times or sizes. Its ratio is the peer's over ours, and should reach the target."""
    return {"name": name, "ours": ours, "peer": peer, "unit": unit, "target": target}
