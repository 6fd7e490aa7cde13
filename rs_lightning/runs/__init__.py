"""One run from a plain config, and what it leaves on disk."""
