"""A module for each kind of step, which writes its kernels."""
