"""Starting and watching a job's ranks."""
