"""Aligned colour crops, and the way back into their pictures."""
