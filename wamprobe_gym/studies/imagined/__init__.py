"""A world model in the place of the env."""
