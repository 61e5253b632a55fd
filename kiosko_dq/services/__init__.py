"""The use cases, one module each. The command line, the pages and the API share them."""
