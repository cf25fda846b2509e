"""Devices that a child process owns."""
