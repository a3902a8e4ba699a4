"""The studies that users call. Each is a short recipe."""
