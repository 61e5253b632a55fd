"""Describes files without a contract, infers the roles of their columns, and drafts a contract."""

from kiosko_dq.profiling.profile import Profile, profile_tables

__all__ = ["Profile", "profile_tables"]
