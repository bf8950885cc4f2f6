"""Speed and memory, each beside a peer on the same work. Notebook 14 shows the results."""
