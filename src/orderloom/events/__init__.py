"""Events: what they are, how they leave a service, and the logs that carry them."""
