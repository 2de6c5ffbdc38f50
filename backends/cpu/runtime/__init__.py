"""Running an object file in this process."""
