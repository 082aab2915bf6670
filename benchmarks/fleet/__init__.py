"""How many agents one collector holds, how fast it stores, and what a quiet agent costs on disk."""
