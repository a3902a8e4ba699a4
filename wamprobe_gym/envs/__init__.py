"""The environments, and what each declares about itself."""
