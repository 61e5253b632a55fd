"""Compiles a contract's SQL expressions, rule shorthands and marker lists to Polars expressions."""
