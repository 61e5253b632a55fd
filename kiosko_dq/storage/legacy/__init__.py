"""Reads the runs and decision logs of formats 1 and 2."""
