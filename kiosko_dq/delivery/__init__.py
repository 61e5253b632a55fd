"""A delivery, its history, and the single pass that computes its statistics."""
