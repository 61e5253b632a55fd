"""Results put into words, figures and documents."""
