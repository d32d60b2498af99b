"""What every package shares: kernels and their bridge to PyTensor, checks, and the roles of model terms."""
