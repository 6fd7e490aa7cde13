"""Starting a job, and watching its ranks."""
