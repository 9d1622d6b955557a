"""The draw, on the device. This package imports torch, Triton and numpy alone."""
