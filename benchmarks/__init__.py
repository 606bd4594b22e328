"""Measurements beside dlib."""
