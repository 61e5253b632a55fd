"""Writes rows to files, and sends notifications."""
