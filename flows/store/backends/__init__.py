"""The places that keep files: a folder and S3. Each keeps writers apart in its own way."""
