"""Training the part-based model."""
