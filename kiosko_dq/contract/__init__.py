"""The contract of a source: its model, YAML, pandera schema and ODCS conversion."""
