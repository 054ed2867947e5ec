"""Devices, memory, files, distributed ranks and profiling."""
