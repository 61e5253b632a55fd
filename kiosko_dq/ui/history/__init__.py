"""The components of the History page."""
