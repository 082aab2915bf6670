"""Benchmarks. docs/performance.md gives their methods and results."""
