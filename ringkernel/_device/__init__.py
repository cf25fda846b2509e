"""Backends, buffers and modules."""
