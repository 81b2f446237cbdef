"""Connects machines: frames, links, TLS, the transports that carry them, and the finders that discover addresses."""
