"""LIBERO on its own simulator. Only building an env imports LIBERO, robosuite, MuJoCo or numba."""
