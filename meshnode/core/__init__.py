"""The rules of meshnode, with no I/O: names, keys, membership, envelopes, limits and wording."""
