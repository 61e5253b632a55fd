"""The dashboard: session state and caches here, shared widgets in `components`, and a subpackage
for each page."""
