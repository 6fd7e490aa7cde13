"""A job's settings, checks, directory, place in a cluster and sweep record. Nothing here imports torch."""
