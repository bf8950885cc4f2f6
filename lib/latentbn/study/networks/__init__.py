"""How the bundled networks are built and trained."""
