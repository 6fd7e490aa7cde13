"""What runs leave on disk: the directory, the formats and every migration. Nothing here imports torch."""
