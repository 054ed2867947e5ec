"""Graph transforms: positional encodings, edge type weights, feature imputation and link splits."""
