"""Whole applications, each run in PyTorch and in Tenter: `make zoo`."""
