"""Loaders, which build the batch of each training step."""
