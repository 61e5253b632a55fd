"""Reference prices, and the detection of prices that deviate from them."""
