"""PyTorch modules, read through forward hooks."""
