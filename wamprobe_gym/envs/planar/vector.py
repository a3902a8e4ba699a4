"""The entry points that 0.1.0 registered, which a stored `EnvSpec` may still name."""

from wamprobe_gym.envs.planar.blockpush import BlockPushVectorEnv
from wamprobe_gym.envs.planar.grippercatch import GripperCatchVectorEnv
from wamprobe_gym.envs.planar.occluded import OccludedObjectVectorEnv
from wamprobe_gym.envs.planar.pointmass import PointMassVectorEnv

__all__ = ["BlockPushVectorEnv", "GripperCatchVectorEnv", "OccludedObjectVectorEnv", "PointMassVectorEnv"]
