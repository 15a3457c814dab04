"""What a graph is made of: nodes, the types of their tensors, and what an op must tell the rest of the program."""
