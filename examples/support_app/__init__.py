"""A shop's support chat that runs as any number of replicas, with no sticky sessions. See README.md."""
