"""Boosting a detector, and choosing what finds the objects."""
