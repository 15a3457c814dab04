"""Real servers on 127.0.0.1: their speed on the wire, and their memory."""
