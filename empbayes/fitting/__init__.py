"""`eb.fit`: the model, its configuration and its result."""
