"""What an admin does with the evidence of an attack: read its packets, and filter it."""
