"""Model pointers, which name the current model and keep its history."""
