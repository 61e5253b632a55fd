"""The components of the Baseline page."""
