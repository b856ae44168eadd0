"""Questions about IR. Nothing here changes it."""
