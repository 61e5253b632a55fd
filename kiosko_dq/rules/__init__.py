"""The row rules, one module for each dimension, and the scorecard that sums them."""
