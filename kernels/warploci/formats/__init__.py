"""All that knows about files: read, check, write."""
