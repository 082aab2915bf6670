"""The packet witness: sources, decoding, features and the forests' verdicts."""
