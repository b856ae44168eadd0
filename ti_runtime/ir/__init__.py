"""The typed intermediate representation: nodes, their builder, traversal, printer and verifier."""
