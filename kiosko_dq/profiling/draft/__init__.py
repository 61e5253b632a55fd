"""Drafts a contract from a profile, and previews the sales that the draft reads."""
