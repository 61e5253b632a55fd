"""Input files, directories, size limits and atomic writes."""
