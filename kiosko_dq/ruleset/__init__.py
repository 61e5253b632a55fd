"""What a file is validated against: a contract with its tables and decisions."""
