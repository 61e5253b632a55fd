"""The Reconciliation page."""
