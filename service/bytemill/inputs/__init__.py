"""Front ends: they turn what people send, such as text, into the tensors that a network takes."""
