"""Read and check arrays, images and tables."""
