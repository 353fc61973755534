"""Point-cloud readers and writers, checkpoints and pictures."""
