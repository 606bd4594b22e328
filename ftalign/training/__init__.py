"""One fit per model, with its augmentation and typed config."""
