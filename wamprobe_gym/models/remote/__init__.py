"""Models in another process, over openpi's wire format."""
