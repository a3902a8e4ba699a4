"""Atari games, through ale-py.

The emulator can clone its state, but the clone lacks three things: the screen, the copy of the RAM that is observed,
and the action that a sticky frame repeats. `Emulator` stands in for `env.ale`, and keeps track of those.
"""

import re
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, among
from wamprobe_gym.envs.families.parts import numbered

_NOOP = [0, 1.0]  # an action and its strength
_WORDS = 624
# A clone ends with the Mersenne Twister that decides which frames stick, written out as text.
_TWISTER = re.compile(rb"(?:\d+ ){623,624}\d+(?=\D.{0,16}\Z|\Z)", re.DOTALL)
_TWISTER_BYTES = 7000
_CHANGE_THE_GAME = ("loadROM", "reset_game", "restoreState", "restoreSystemState", "setRAM")


def _twister_in(clone: bytes) -> re.Match[bytes]:
    if (found := _TWISTER.search(clone, max(len(clone) - _TWISTER_BYTES, 0))) is None:
        raise SnapshotError("this version of ale-py clones its state in a form that isn't known here")
    return found


class Emulator:
    def __init__(self, ale: Any) -> None:
        self._ale, self._shown, self.frames = ale, dict[str, Any](), 0
        self._twin, self._in_step = np.random.MT19937(0), False
        self.stickiness = ale.getFloat("repeat_action_probability")
        self._held = _NOOP if ale.getEpisodeFrameNumber() == 0 else None  # None where it isn't known

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._shown:
            return lambda buffer=None: (
                self._shown[name].copy() if buffer is None else np.copyto(buffer, self._shown[name])
            )
        if name in _CHANGE_THE_GAME:
            self._shown, self._in_step = {}, False
            self._held = _NOOP if name in ("loadROM", "reset_game") else self._held
        return getattr(self._ale, name)

    def _clone(self) -> bytes:
        return bytes(self._ale.cloneState(include_rng=True).__getstate__())

    def _put(self, clone: bytes) -> None:
        import ale_py

        state = ale_py.ALEState.__new__(ale_py.ALEState)
        state.__setstate__(clone)
        self._ale.restoreState(state)
        self._in_step = False

    def _sticks(self) -> bool:
        """Whether the next frame will. Each draws once for either player, and a twin generator draws the same."""
        if not self._in_step:
            words = np.fromstring(_twister_in(self._clone()).group(), np.uint32, sep=" ")
            position = int(words[_WORDS]) if len(words) > _WORDS else _WORDS
            self._twin.state = {"bit_generator": "MT19937", "state": {"key": words[:_WORDS], "pos": position}}
            self._in_step = True
        return bool(self._twin.random_raw(2)[0] / 2**32 < self.stickiness)

    def act(self, action: Any, strength: float = 1.0) -> Any:
        if not (self.stickiness and self._sticks()):
            self._held = [int(getattr(action, "value", action)), float(strength)]
        self._shown, self.frames = {}, self.frames + 1
        return self._ale.act(action, strength)

    def save(self, getters: list[str]) -> dict[str, Any]:
        if self._held is None and self.stickiness:
            raise SnapshotError(
                "with sticky actions, an Atari game can be saved only if it is followed from its start: wrap it in "
                "CounterfactualWrapper before reset"
            )
        return {"clone": self._clone(), "held": self._held, "shown": {name: getattr(self, name)() for name in getters}}

    def load(self, saved: dict[str, Any]) -> None:
        # Nothing sets the held action but a frame that doesn't stick.
        while 0 < self.stickiness < 1 and self._held != saved["held"]:
            self.act(*saved["held"])
        self._put(saved["clone"])
        self._shown = saved["shown"]

    def redraw(self, seed: int) -> None:
        """The same words in another order, so that the text keeps its length."""
        if self.stickiness:
            found = _twister_in(clone := self._clone())
            words = found.group().split()
            shuffled = [words[index] for index in np.random.default_rng(seed).permutation(_WORDS)]
            self._put(clone[: found.start()] + b" ".join(shuffled + words[_WORDS:]) + clone[found.end() :])


def _emulator(env: Any) -> Emulator:
    if not isinstance(env.ale, Emulator):
        env.ale = Emulator(env.ale)
    emulator: Emulator = env.ale
    return emulator


def _prepare(env: Any) -> None:
    _emulator(env)


def _save(env: Any) -> dict[str, Any]:
    others = ["getScreenGrayscale"] * (env._obs_type == "grayscale") + ["getAudio"] * env.sound_obs
    return _emulator(env).save(["getRAM", "getScreenRGB", *others])


def _time_limit(env: Any) -> int | None:
    frames = env.ale.getInt("max_num_frames_per_episode")
    return -(-frames // int(np.min(env._frameskip))) or None


ATARI = Family(
    ("ale_py.env:AtariEnv",),
    ("ale-py",),
    task=lambda env: TaskSpec(numbered("obs", 128), noop=np.zeros(3) if env.continuous else 0),
    state=lambda env: env.ale.getRAM(),
    prepare=_prepare,
    save=_save,
    load=lambda env, saved: _emulator(env).load(saved),
    skips=among("ale", "_action_set"),
    observe=lambda env: env._get_obs(),
    noise=lambda env: _emulator(env).stickiness and _emulator(env).frames,
    redraw=lambda env, seed: _emulator(env).redraw(seed),
    time_limit=_time_limit,
    render=lambda env, size: env.ale.getScreenRGB(),
)
PACKAGE = Package(r"ALE/|\w+NoFrameskip-v[04]$", "ale_py", "atari", (ATARI,))
