"""A task's `TaskSpec`, from its state layout. Nothing here needs the simulator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.libero.carrying import BowlOntoPlate, CansIntoBasket
from wamprobe_gym.envs.libero.controls import HORIZON, NOOP
from wamprobe_gym.envs.libero.drawer import OpenDrawer
from wamprobe_gym.envs.libero.policy import NoisyExpert
from wamprobe_gym.envs.libero.skill import Skill
from wamprobe_gym.envs.libero.suites import reference_candidates, suites_of
from wamprobe_gym.envs.libero.tasks import LiberoTask
from wamprobe_gym.envs.registry import LIBERO

_SKILLS: Mapping[str, Callable[[Sequence[str]], Skill]] = {
    "spatial-task0": BowlOntoPlate,
    "object-task0": partial(CansIntoBasket, cans=["alphabet_soup_1"]),
    "goal-task0": OpenDrawer,
    "long-horizon-task0": partial(CansIntoBasket, cans=["alphabet_soup_1", "tomato_sauce_1"]),
}


def skill_of(task: LiberoTask, fields: Sequence[str]) -> Skill | None:
    if task.key not in _SKILLS:
        return None
    try:
        return _SKILLS[task.key](fields)
    except ValueError as error:
        raise WamprobeError(f"these state fields are not those of the LIBERO task {task.key!r}") from error


def completed(layout: TaskSpec, task: LiberoTask) -> TaskSpec:
    skill = skill_of(task, layout.fields)
    suites = suites_of(task, skill)
    spec = replace(
        layout, noop=NOOP, horizon=HORIZON, candidates=reference_candidates, costly=LIBERO.costly, suites=suites
    )
    # The layout gives each quaternion's fields in a row, and every joint of that group is a hinge.
    orientation = layout.groups.get("orientation", ())
    quaternions = [orientation[first : first + 4] for first in range(0, len(orientation), 4)]
    spec = replace(spec, angles=layout.groups.get("joints", ()), quaternions=quaternions)
    if skill is None:
        return spec
    return replace(spec, score=skill.score, success=skill.success, solved=skill.solved, policy=NoisyExpert(skill))
