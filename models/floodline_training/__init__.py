"""The lab, training, export and evaluation."""
