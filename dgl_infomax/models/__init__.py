"""The methods, each with its network, loss and inference."""
