"""What a server says about itself: counters, metrics, logs and traces."""
