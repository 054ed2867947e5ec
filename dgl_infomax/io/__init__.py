"""Readers for users' files and graph objects, and `load`."""
