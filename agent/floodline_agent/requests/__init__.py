"""The requests witness: access logs in; floods, surges and the harm to other visitors out."""
