"""Benchmarks of time, memory and accuracy."""
