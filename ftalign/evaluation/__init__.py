"""Measuring a model, and checking its labels."""
