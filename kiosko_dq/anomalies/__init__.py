"""Anomaly detection on per-partition metrics, store coverage, and the daily status."""
