"""Modules that hold buffers and only infer."""
