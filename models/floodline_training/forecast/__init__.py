"""Training and evaluation of the forecaster."""
