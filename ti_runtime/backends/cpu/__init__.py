"""Native code on the host's cores."""
