"""Pictures, video and model files."""
