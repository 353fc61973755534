"""What programs call: the segmenter, the model zoo and benchmarks."""
