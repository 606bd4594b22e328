"""Training the hierarchical classifier network."""
