"""Turns a delivery's statistics and history into a validation result."""
