"""Checks of an install and of a release, and the schemas of stored files."""
