"""One loop for every method, batching and device."""
