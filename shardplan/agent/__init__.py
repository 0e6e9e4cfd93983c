"""What runs on the GPU agents. It needs the standard library alone, and pytest for the plugin."""
