"""Markdown, HTML, plots and video."""
