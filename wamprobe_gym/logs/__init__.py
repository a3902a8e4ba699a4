"""Branch logs, with their formats and data sets."""
