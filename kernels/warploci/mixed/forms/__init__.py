"""Ways of doing a model's linear algebra, each suited to a shape of problem."""
