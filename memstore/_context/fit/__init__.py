"""What is left out or shortened so that a request fits its budget."""
