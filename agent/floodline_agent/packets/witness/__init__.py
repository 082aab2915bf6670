"""The packet witness: header columns in, ballots and fingerprints for each target out."""
