"""Point labels from camera images and text prompts."""
