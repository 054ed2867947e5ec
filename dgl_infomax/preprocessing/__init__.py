"""Encoders that turn table columns into features."""
