"""Training the hybrid model."""
