"""Link prediction: a decoder on node embeddings and on structural features of a node pair."""
