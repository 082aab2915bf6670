"""Judges the packet witness on data that it was not trained on."""
