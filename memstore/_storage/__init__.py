"""What happens to data below the scripts: sealing it under a key, and keeping rows in an archive."""
