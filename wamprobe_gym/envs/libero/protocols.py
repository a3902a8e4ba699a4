"""How other projects evaluate on LIBERO. docs/libero.md names the source of each number."""

from collections.abc import Mapping
from typing import NamedTuple

from wamprobe_gym.core.errors import require_choice
from wamprobe_gym.envs.libero.tasks import SUITE_SIZES


class Protocol(NamedTuple):
    step_limits: tuple[int, ...]  # by suite, settling aside
    settling_steps: int
    replan_every: int
    episodes: int  # of each task
    seed: int  # places the fixtures
    seeds_each_episode: bool = False  # with the next number; otherwise it is seeded once

    def step_limit(self, suite: str) -> int:
        return dict(zip(SUITE_SIZES, self.step_limits, strict=True))[suite]

    def placement(self, episode: int) -> tuple[int, range]:
        """The last seed that stock LIBERO was given, and the resets that it has had since, up to this episode's."""
        first = episode * self.seeds_each_episode
        return self.seed + first, range(first, episode + 1)


PROTOCOLS: Mapping[str, Protocol] = {
    "openpi": Protocol((220, 280, 300, 520, 400), 10, 5, 50, 7),
    "openvla": Protocol((220, 280, 300, 520, 400), 10, 1, 50, 0),
    "lerobot": Protocol((280, 280, 300, 520, 400), 10, 10, 10, 1000, seeds_each_episode=True),
    "starwam": Protocol((400, 400, 400, 700, 700), 30, 10, 50, 42),
}


def protocol_name(given: str) -> str:
    require_choice("protocol", name := str(given).lower(), PROTOCOLS)
    return name
