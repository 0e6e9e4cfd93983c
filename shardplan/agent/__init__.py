"""What runs on the GPU agents. It needs the standard library alone."""
