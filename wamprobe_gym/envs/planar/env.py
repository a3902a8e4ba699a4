"""The entry points that 0.1.0 registered, which a stored `EnvSpec` may still name."""

from wamprobe_gym.envs.planar.blockpush import BlockPushEnv
from wamprobe_gym.envs.planar.grippercatch import GripperCatchEnv
from wamprobe_gym.envs.planar.occluded import OccludedObjectEnv
from wamprobe_gym.envs.planar.pointmass import PointMassEnv

__all__ = ["BlockPushEnv", "GripperCatchEnv", "OccludedObjectEnv", "PointMassEnv"]
