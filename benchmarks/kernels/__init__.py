"""Single layers, raced against other libraries on the same tensors."""
