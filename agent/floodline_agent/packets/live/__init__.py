"""Live capture on Linux: one AF_PACKET ring for all watched interfaces."""
