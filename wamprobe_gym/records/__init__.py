"""What a run holds. Studies fill these in with facts, and `reports` words them."""
