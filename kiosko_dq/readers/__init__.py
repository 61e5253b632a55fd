"""Reads the bytes of a file into a `Table`. The entry point is `reader.read_table`."""
