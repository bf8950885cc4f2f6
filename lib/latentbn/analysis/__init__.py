"""What is computed from an abstraction or a monitor, as arrays and tidy tables."""
