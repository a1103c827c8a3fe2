"""A job's `requirements`. The modules here are scripts for the training image's Python, and import nothing of ours."""
