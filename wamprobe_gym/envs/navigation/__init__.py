"""Image-goal navigation, drawn by miniworld."""
