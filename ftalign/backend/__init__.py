"""Devices, compiling, uploads, chunks and several processes."""
