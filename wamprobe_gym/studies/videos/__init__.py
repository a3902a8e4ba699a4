"""Videos of episodes, branches, predictions, planning and failures."""
