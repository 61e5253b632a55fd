"""The components of the Profile page."""
