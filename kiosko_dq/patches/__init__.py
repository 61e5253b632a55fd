"""Reads edited quarantine files as patches to the deliveries that they came from."""
