"""Groups flagged rows into review items, and suggests patches for them."""
