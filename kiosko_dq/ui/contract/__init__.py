"""The components of the Contract page."""
