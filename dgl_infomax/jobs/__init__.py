"""Jobs that write a run directory."""
