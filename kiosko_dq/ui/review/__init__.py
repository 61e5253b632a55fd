"""The components of the Review page."""
