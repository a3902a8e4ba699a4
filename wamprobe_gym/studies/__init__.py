"""A module or folder for each study, beside the options and workers that they share."""
