"""Tasks whose goal is a state that an episode came to some steps later."""
