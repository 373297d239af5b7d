"""The distribution that a table's true values were drawn from, with the uncertainty in what was learned."""
