"""Tasks in the plane, whose dynamics are pure functions."""
