"""Keeps the node's state in SQLite and in files beside it.

A query is a plain function of a connection, which `Database.run` makes atomic and durable.
"""
