"""Decides which rows repeat others, in one file and across files.

`within_file` groups the rows of one file. `matching` compares a batch with stored rows: exactly
(`key_matching`, `row_matching`), then by `similarity`, and applies the `load_modes`. `resolution`
turns both into each row's state and into rule outcomes.
"""
