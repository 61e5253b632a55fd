"""Infers which column is the store, the product, the price and so on, and how sure that is."""
