"""A study's result, with its files, summary and comparisons."""
