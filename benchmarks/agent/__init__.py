"""The parts of the agent's benchmarks."""
