"""The detector: header columns in, verdicts and fingerprints for each target out. Packets and flows both feed it."""
