"""Pictures, annotations and model files."""
