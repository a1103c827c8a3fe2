"""The agent as the first process of a pod."""
