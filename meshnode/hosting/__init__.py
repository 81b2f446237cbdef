"""Starts a run, which is one turn of a client, for mail to a mailbox that the owner has hosted."""
