"""Learners without back-propagation: tensors in, tensors out."""
