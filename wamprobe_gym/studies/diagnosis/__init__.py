"""Why a model fails to control: one part of the loop at a time is swapped for a sound one."""
