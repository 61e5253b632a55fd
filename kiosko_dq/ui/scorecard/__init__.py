"""The components of the Scorecard page."""
