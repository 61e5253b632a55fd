"""Replays months of daily files, and measures price accuracy and anomaly detection."""
