"""The controller, the episode loop and the blind controls."""
