"""Says what an attack is: its target, vectors, rate, fingerprint and filter."""
