"""Jobs, flows and result stores for ti_runtime."""
