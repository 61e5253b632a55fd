"""Persistence of runs, decisions and sources. Every write goes through a `Transaction`."""
