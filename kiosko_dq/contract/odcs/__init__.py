"""Converts a contract to and from the Open Data Contract Standard (ODCS)."""
