"""The figures and plots on posts in docs/evaluation.md."""
