"""Which LIBERO task a name means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from wamprobe_gym.core.errors import WamprobeError

SUITE_SIZES = {"libero_spatial": 10, "libero_object": 10, "libero_goal": 10, "libero_10": 10, "libero_90": 90}
INIT_STATES = 50


@dataclass(frozen=True)
class LiberoTask:
    """A task by its place in LIBERO's suites. A pinned one also has the SHA-256 of its two files."""

    key: str
    suite: str
    index: int
    seed: int = 0
    problem_sha256: str | None = None
    init_states_sha256: str | None = None


_PINNED = (
    LiberoTask(
        "spatial-task0",
        "libero_spatial",
        0,
        42,
        "9b59eb1287802868ad9bc78d58e6d36d4ba31134e679cfdbdf4b0feb660c959b",
        "cbbc73792ce546c9bec181fd328a411d3183074840b282671dee481511381d0a",
    ),
    LiberoTask(
        "object-task0",
        "libero_object",
        0,
        43,
        "df088984da13131f8332ee0f13a7896c6a97afd02ee5007a42e8fc5e0893571e",
        "b9023e5546b239cacb2aaa3c76df3b73c3de6f97500fea5e27a0db9827002a19",
    ),
    LiberoTask(
        "goal-task0",
        "libero_goal",
        0,
        44,
        "832ab48ec476807c767e8985666e295700f92d1f8daeae1c34eee1e75293769b",
        "977efe1216bee72bb4e9fa9ec4be1bcfe37fb00ece815eac117feba019b34b9f",
    ),
    LiberoTask(
        "long-horizon-task0",
        "libero_10",
        0,
        45,
        "2e661058917f683a25bce480015197f0a2c1911bcbc2b9dd9d947199069c9618",
        "1899fe54c51e24a41d5f9e32254730d6777f4894ab68e0e873f1fa7ae2062030",
    ),
)
PINNED_TASKS: Mapping[str, LiberoTask] = MappingProxyType({task.key: task for task in _PINNED})
DEFAULT_TASK = _PINNED[0].key


def find_task(name: object) -> LiberoTask:
    """The task for a pinned key or for `SUITE/INDEX`. Both names of a pinned task give the same one."""
    if isinstance(name, str) and name in PINNED_TASKS:
        return PINNED_TASKS[name]
    match = re.fullmatch(r"(\w+)/([0-9]{1,9})", name) if isinstance(name, str) else None
    if match is None or match[1] not in SUITE_SIZES:
        raise WamprobeError(
            f"unknown LIBERO task {name!r}; choose from {', '.join(PINNED_TASKS)}, or give SUITE/INDEX with "
            f"a suite among {', '.join(SUITE_SIZES)}"
        )
    suite, index = match[1], int(match[2])
    if index >= SUITE_SIZES[suite]:
        raise WamprobeError(f"{suite} has the tasks 0 to {SUITE_SIZES[suite] - 1}, not {index}")
    pinned = (task for task in _PINNED if (task.suite, task.index) == (suite, index))
    return next(pinned, LiberoTask(f"{suite}/{index}", suite, index))
