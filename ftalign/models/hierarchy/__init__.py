"""Zhang, Ai and Lao's hierarchical classifier network."""
