"""This machine among the others: who the members are, and how to reach them."""
