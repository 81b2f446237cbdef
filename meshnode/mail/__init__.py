"""The way of a message from `send` to `inbox`, and of its receipt back."""
